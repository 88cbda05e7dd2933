# Two name servers and two masters, for clients inside the cluster. Put your own image in both StatefulSets.
apiVersion: v1
kind: Service
metadata:
  name: ogive-namesrv
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: ogive-namesrv}
  ports:
    - {name: namesrv, port: 9876}
    - {name: metrics, port: 5557}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: ogive-namesrv
spec:
  # Brokers and clients list each one by its name.
  replicas: 2
  serviceName: ogive-namesrv
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: ogive-namesrv}
  template:
    metadata:
      labels: {app.kubernetes.io/name: ogive-namesrv}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "5557"}
    spec:
      automountServiceAccountToken: false
      # The variables for these Services would begin with OGIVE_, like settings.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: ogive
          image: registry.example.com/ogive:0.1.0
          args: [namesrv]
          env:
            - {name: OGIVE_LOG_FORMAT, value: json}
          ports:
            - {name: namesrv, containerPort: 9876}
            - {name: metrics, containerPort: 5557}
          livenessProbe:
            httpGet: {path: /live, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /ready, port: metrics}
            timeoutSeconds: 5
            periodSeconds: 5
          resources:
            requests: {cpu: 50m, memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: ogive-broker
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: ogive-broker}
  ports:
    - {name: vip, port: 10909}
    - {name: broker, port: 10911}
    - {name: grpc, port: 8081}
    - {name: metrics, port: 5557}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: ogive-broker
spec:
  # Each is a master with messages of its own, and has no slave.
  replicas: 2
  serviceName: ogive-broker
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: ogive-broker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: ogive-broker}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "5557"}
    spec:
      automountServiceAccountToken: false
      # The variables for these Services would begin with OGIVE_, like settings.
      enableServiceLinks: false
      # A stop waits up to 40 s for clients that are slow to read their answers.
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: ogive
          image: registry.example.com/ogive:0.1.0
          args: [serve]
          env:
            - {name: OGIVE_LOG_FORMAT, value: json}
            - name: OGIVE_NAMESRV
              value: ogive-namesrv-0.ogive-namesrv:9876;ogive-namesrv-1.ogive-namesrv:9876
            - name: OGIVE_BROKER_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            # The pod's DNS name would not do: it must resolve at the start, and exists only once the pod is ready.
            - name: OGIVE_ADVERTISE
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
          ports:
            - {name: vip, containerPort: 10909}
            - {name: broker, containerPort: 10911}
            - {name: grpc, containerPort: 8081}
            - {name: metrics, containerPort: 5557}
          livenessProbe:
            httpGet: {path: /live, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /ready, port: metrics}
            timeoutSeconds: 5
            periodSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 50Gi}
