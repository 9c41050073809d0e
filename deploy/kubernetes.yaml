# Each node follows a bucket that `refmap push` fills, and the pods of a Job map that node's copy.
# First make /var/lib/refmap on each node, owned by 65532, and then:
#   kubectl create secret generic refmap --from-env-file=keys.env   # REFMAP_TOKEN and AWS_*
#   kubectl create configmap refmap --from-file=pipeline.toml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: refmap
spec:
  selector:
    matchLabels: { app: refmap }
  template:
    metadata:
      labels: { app: refmap }
    spec:
      automountServiceAccountToken: false
      containers:
        - name: refmap
          image: refmap
          args: [serve, --follow, "s3://bucket/refmap", /etc/refmap/pipeline.toml, --http, "0.0.0.0:8816", --insecure]
          envFrom: [{ secretRef: { name: refmap } }]
          ports: [{ name: http, containerPort: 8816 }]
          livenessProbe: { httpGet: { path: /health, port: http } }
          readinessProbe: { httpGet: { path: /ready, port: http } }
          resources: { requests: { cpu: 100m, memory: 256Mi } }
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: store, mountPath: /var/lib/refmap }
            - { name: pipeline, mountPath: /etc/refmap }
      volumes:
        - { name: store, hostPath: { path: /var/lib/refmap, type: Directory } }
        - { name: pipeline, configMap: { name: refmap } }
---
apiVersion: batch/v1
kind: Job
metadata:
  name: enrich
spec:
  completionMode: Indexed
  completions: 8
  parallelism: 8
  backoffLimitPerIndex: 3
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      # Nothing is fetched if the node has the snapshot already.
      initContainers:
        - name: pull
          image: refmap
          args: [pull, "s3://bucket/refmap"]
          envFrom: [{ secretRef: { name: refmap } }]
          securityContext: &confined
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts: [{ name: store, mountPath: /var/lib/refmap }]
      containers:
        - name: enrich
          image: refmap
          args: [enrich, /etc/refmap/pipeline.toml, "s3://bucket/events", --out, "s3://bucket/enriched", --shard, "$(JOB_COMPLETION_INDEX)/8"]
          envFrom: [{ secretRef: { name: refmap } }]
          resources: { requests: { cpu: "2", memory: 1Gi } }
          securityContext: *confined
          volumeMounts:
            - { name: store, mountPath: /var/lib/refmap }
            - { name: pipeline, mountPath: /etc/refmap }
      volumes:
        - { name: store, hostPath: { path: /var/lib/refmap, type: Directory } }
        - { name: pipeline, configMap: { name: refmap } }
