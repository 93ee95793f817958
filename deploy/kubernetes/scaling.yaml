# One slave for every four unfinished jobs. It needs KEDA, and a Prometheus that scrapes the master.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: wheelfarm-slave
spec:
  scaleTargetRef:
    name: wheelfarm-slave
  # With no slave connected, the master does not queue upstream's wheels for examination.
  minReplicaCount: 1
  maxReplicaCount: 16
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown:
          # A pod that is removed hands its jobs back, and they start again.
          stabilizationWindowSeconds: 1800
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus.example:9090
        query: sum(wheelfarm_jobs{state=~"queued|building"})
        threshold: "4"
