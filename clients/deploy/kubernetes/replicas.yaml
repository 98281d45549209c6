apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: helmgemm
spec:
  serviceName: helmgemm
  podManagementPolicy: Parallel
  # A ledger is a bill: it outlives its replica, and the replica of the same number takes it up again.
  persistentVolumeClaimRetentionPolicy: {whenScaled: Retain, whenDeleted: Retain}
  selector:
    matchLabels: {app: helmgemm}
  template:
    metadata:
      labels: {app: helmgemm}
    spec:
      enableServiceLinks: false # or the services would set HELMGEMM_* variables
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 130 # longer than the drain's delay and timeout together
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: helmgemm
          image: helmgemm
          args:
            - serve
            - hf:sentence-transformers/all-MiniLM-L6-v2
            - --listen=0.0.0.0:8000
            - --config=/etc/helmgemm/helmgemm.conf
            - --access-log=-
            - --drain-delay=10
            - --drain-timeout=110
          ports:
            - {name: http, containerPort: 8000}
          # Threads and the memory budget follow the limits.
          resources:
            limits: {cpu: "2", memory: 4Gi}
          # Nothing is answered until the models have been downloaded and loaded.
          startupProbe:
            httpGet: {path: /v2/health/live, port: http}
            periodSeconds: 2
            failureThreshold: 600
          livenessProbe:
            httpGet: {path: /v2/health/live, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /v2/health/ready, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/helmgemm}
            - {name: config, mountPath: /etc/helmgemm, readOnly: true}
            - {name: uploads, mountPath: /tmp}
      volumes:
        - {name: config, secret: {secretName: helmgemm-config}}
        - {name: uploads, emptyDir: {}}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: helmgemm
spec:
  selector: {app: helmgemm}
  ports: [{name: http, port: 8000}]
---
apiVersion: v1
kind: Service
metadata:
  name: helmgemm-0
spec:
  selector: {statefulset.kubernetes.io/pod-name: helmgemm-0}
  ports: [{name: http, port: 8000}]
---
apiVersion: v1
kind: Service
metadata:
  name: helmgemm-1
spec:
  selector: {statefulset.kubernetes.io/pod-name: helmgemm-1}
  ports: [{name: http, port: 8000}]
