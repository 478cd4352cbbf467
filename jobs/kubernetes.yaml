# One run as a DaskJob of the Dask operator, which removes the cluster when the driver ends.
#
# Push the image of jobs/Dockerfile to a registry of yours, and name it below: the name that stands
# there can be pulled from nowhere. Then make a key for the job, and submit it:
#
#   hnn-dist keygen dask.yaml
#   kubectl create secret generic hnn-dist-key --from-file dask.yaml && rm dask.yaml
#   kubectl apply -f jobs/kubernetes.yaml
#
# The config and its inputs are on a ReadWriteMany claim named hnn-dist-data. To keep them and the
# results in object storage instead, replace each line that is followed by an `or:` with that one.
# The driver and the workers get the variables of the secret hnn-dist-storage, if there is one:
#
#   kubectl create secret generic hnn-dist-storage --from-env-file credentials.env
#
# Keep --min-workers equal to the replicas, and the address in step with the job's name.
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: hnn-dist
spec:
  job:
    spec:
      restartPolicy: OnFailure # the driver resumes from its checkpoint
      activeDeadlineSeconds: 86400 # a config that can never work must not hold the GPUs for good
      securityContext: &user {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
      automountServiceAccountToken: false
      volumes: &volumes
        - name: data
          persistentVolumeClaim: {claimName: hnn-dist-data}
          # or: emptyDir: {}
        - name: key
          secret: {secretName: hnn-dist-key, defaultMode: 288} # 0440: the pod's user and group
      containers:
        - name: driver
          image: &image registry.invalid/hnn-dist:latest
          args:
            - hnn-dist
            - run
            - /data/configs/million-words.yaml
            # or: - s3://BUCKET/configs/million-words.yaml # its paths start from this URL
            - --scheduler=$(DASK_SCHEDULER_ADDRESS)
            - --min-workers=8
            - --timeout=900
          env: &environment
            - {name: DASK_CONFIG, value: /key/dask.yaml}
            - {name: DASK_SCHEDULER_ADDRESS, value: "tls://hnn-dist-scheduler:8786"}
            - {name: HNN_DIST_CACHE, value: /data/cache}
            # Each pod compiles its own GPU kernels. Their caches hold code that workers run with
            # the key and the credentials, whereas /data otherwise holds only data. So share them
            # only if everyone who can write to the claim may also run code in these pods:
            # - {name: CUPY_CACHE_DIR, value: /data/kernels/cupy}
            # - {name: TRITON_CACHE_DIR, value: /data/kernels/triton}
          envFrom: &credentials
            - secretRef: {name: hnn-dist-storage, optional: true}
          volumeMounts: &mounts
            - {name: data, mountPath: /data}
            - {name: key, mountPath: /key, readOnly: true}
          resources:
            requests: {cpu: "4", memory: 16Gi}
            limits: {memory: 32Gi}
  cluster:
    spec:
      worker:
        replicas: 8
        spec:
          securityContext: *user
          automountServiceAccountToken: false
          volumes: *volumes
          containers:
            - name: worker
              image: *image
              # For CPU workers: `dask worker --nthreads=CORES`, and no nvidia.com/gpu below.
              args:
                - dask
                - cuda
                - worker
                - $(DASK_SCHEDULER_ADDRESS)
                - --protocol=tls
                - --memory-limit=0
                - --device-memory-limit=0
                - --no-dashboard
                - --dashboard-address=127.0.0.1:0
              env: *environment
              envFrom: *credentials
              volumeMounts: *mounts
              resources:
                # A worker plans for its limits, and `embed` counts text on that many cores.
                requests: {cpu: "2", memory: 16Gi}
                limits: {cpu: "8", memory: 16Gi, nvidia.com/gpu: "1"}
      scheduler:
        spec:
          securityContext: *user
          automountServiceAccountToken: false
          volumes: *volumes
          containers:
            - name: scheduler
              image: *image
              args:
                - dask
                - scheduler
                - --protocol=tls
                - --port=8786
                - --no-dashboard
                - --dashboard-address=127.0.0.1:0
              env: *environment
              volumeMounts: *mounts
              ports:
                - {name: tcp-comm, containerPort: 8786, protocol: TCP}
              readinessProbe:
                tcpSocket: {port: tcp-comm}
                periodSeconds: 10
              resources:
                # It holds a copy of whatever the driver sends.
                requests: {cpu: "2", memory: 8Gi}
                limits: {memory: 16Gi}
        service:
          type: ClusterIP
          selector:
            dask.org/cluster-name: hnn-dist
            dask.org/component: scheduler
          ports:
            - {name: tcp-comm, protocol: TCP, port: 8786, targetPort: tcp-comm}
