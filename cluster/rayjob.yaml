# Kubernetes, with KubeRay 1.6 or later. NOT LAUNCHED. See "Kubernetes" in docs/clusters.md.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: bdecf
spec:
  entrypoint: bdecf train ml-1m --address auto --out /runs/ml-1m
  shutdownAfterJobFinishes: true
  backoffLimit: 2  # each try gets a new cluster, and keeps the fits that are finished
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions: {mode: token}
    headGroupSpec:
      rayStartParams: {}
      template:
        spec:
          securityContext: {fsGroup: 1000}  # so that the image's user may write to the volume
          containers:
            - name: head
              image: &image registry.example.com/bdecf:0.1.0
              resources:
                limits: {cpu: "4", memory: 16Gi}
              volumeMounts:
                - {name: runs, mountPath: /runs}
          volumes:
            - {name: runs, persistentVolumeClaim: {claimName: bdecf-runs}}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: *image
                resources:
                  limits: {cpu: "8", memory: 24Gi, nvidia.com/gpu: "1"}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: bdecf-runs
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 50Gi}
