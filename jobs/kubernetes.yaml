# One run as a DaskJob of the Dask operator, which removes the cluster when the driver ends.
#
# It needs the image of jobs/Dockerfile, a ReadWriteMany claim named hnn-dist-data that holds the
# config and its inputs, and a key made for the job:
#
#   hnn-dist keygen dask.yaml
#   kubectl create secret generic hnn-dist-key --from-file dask.yaml && rm dask.yaml
#   kubectl apply -f jobs/kubernetes.yaml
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
        - name: key
          secret: {secretName: hnn-dist-key, defaultMode: 288} # 0440: the pod's user and group
      containers:
        - name: driver
          image: &image hnn-dist:latest
          args:
            - hnn-dist
            - run
            - /data/configs/million-words.yaml
            - --scheduler=$(DASK_SCHEDULER_ADDRESS)
            - --min-workers=8
            - --timeout=900
          env: &environment
            - {name: DASK_CONFIG, value: /key/dask.yaml}
            - {name: DASK_SCHEDULER_ADDRESS, value: "tls://hnn-dist-scheduler:8786"}
            - {name: HNN_DIST_CACHE, value: /data/cache}
          volumeMounts: &mounts
            - {name: data, mountPath: /data}
            - {name: key, mountPath: /key, readOnly: true}
          resources:
            requests: {cpu: "4", memory: 16Gi}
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
              volumeMounts: *mounts
              resources:
                # `embed` counts text on as many cores as the limit allows.
                requests: {cpu: "2", memory: 16Gi}
                limits: {cpu: "8", nvidia.com/gpu: "1"}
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
                requests: {cpu: "2", memory: 8Gi}
        service:
          type: ClusterIP
          selector:
            dask.org/cluster-name: hnn-dist
            dask.org/component: scheduler
          ports:
            - {name: tcp-comm, protocol: TCP, port: 8786, targetPort: tcp-comm}
