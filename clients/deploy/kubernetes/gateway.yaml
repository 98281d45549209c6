apiVersion: apps/v1
kind: Deployment
metadata:
  name: helmgemm-gateway
spec:
  replicas: 2
  selector:
    matchLabels: {app: helmgemm-gateway}
  template:
    metadata:
      labels: {app: helmgemm-gateway}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 130
      containers:
        - name: nginx
          image: nginx:stable
          command: [nginx, -c, /etc/gateway/nginx.conf, -g, "daemon off;"]
          ports:
            - {name: http, containerPort: 8000}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
          readinessProbe:
            tcpSocket: {port: http}
          lifecycle:
            preStop:
              exec: {command: [sleep, "10"]} # until the service has stopped sending to it
          volumeMounts:
            - {name: config, mountPath: /etc/gateway, readOnly: true}
      volumes:
        - {name: config, secret: {secretName: helmgemm-gateway}}
---
apiVersion: v1
kind: Service
metadata:
  name: helmgemm-gateway
spec:
  selector: {app: helmgemm-gateway}
  ports: [{name: http, port: 8000}]
