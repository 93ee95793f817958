# The master, the index and the database. docs/how-to/containers.md says how to start it.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: wheelfarm-master-home
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 20Gi
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: wheelfarm
spec:
  replicas: 1
  # Two pods must never have the private database open at once.
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app: wheelfarm
  template:
    metadata:
      labels:
        app: wheelfarm
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
    spec:
      automountServiceAccountToken: false
      # The service's variables would start with WHEELFARM_, as settings do.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        fsGroup: 1000
        # Otherwise each start opens the database's folder to the group, which PostgreSQL refuses.
        fsGroupChangePolicy: OnRootMismatch
      containers:
        - name: master
          image: localhost/wheelfarm
          imagePullPolicy: IfNotPresent
          args: [wheelfarm, up, --slaves=0, "--http=0.0.0.0:8080", "--listen=0.0.0.0:5555"]
          ports:
            - containerPort: 8080
            - containerPort: 5555
          readinessProbe:
            httpGet:
              path: /healthz
              port: 8080
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: home
              mountPath: /var/lib/wheelfarm
      volumes:
        - name: home
          persistentVolumeClaim:
            claimName: wheelfarm-master-home
---
apiVersion: v1
kind: Service
metadata:
  name: wheelfarm
spec:
  selector:
    app: wheelfarm
  ports:
    - name: index
      port: 8080
    - name: slaves
      port: 5555
