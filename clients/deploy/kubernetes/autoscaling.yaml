apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: helmgemm
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: StatefulSet, name: helmgemm}
  minReplicas: 2 # those that site.conf pins tenants to
  maxReplicas: 8
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: helmgemm
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: helmgemm}
