# Slaves that share the config in the secret wheelfarm-pool.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: wheelfarm-slave
spec:
  selector:
    matchLabels:
      app: wheelfarm-slave
  template:
    metadata:
      labels:
        app: wheelfarm-slave
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Kubernetes unmasks /proc only for a pod in a user namespace.
      hostUsers: false
      securityContext:
        fsGroup: 1000
      containers:
        - name: slave
          image: localhost/wheelfarm
          imagePullPolicy: IfNotPresent
          args: [wheelfarm-slave, --config, /etc/wheelfarm/pool.toml]
          resources:
            requests:
              cpu: "1"
              memory: 3Gi
            limits:
              memory: 3Gi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
            # The sandbox makes namespaces, and mounts its own /proc in them.
            procMount: Unmasked
            seccompProfile:
              type: Unconfined
            appArmorProfile:
              type: Unconfined
          volumeMounts:
            - name: cache
              mountPath: /var/cache/wheelfarm
            - name: pool
              mountPath: /etc/wheelfarm
              readOnly: true
      volumes:
        - name: cache
          emptyDir: {}
        - name: pool
          secret:
            secretName: wheelfarm-pool
            # The default, but Podman 4.3 crashes without it.
            optional: false
