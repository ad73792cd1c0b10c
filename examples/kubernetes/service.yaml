# The example service as three replicas. docs/service.md explains it. The image is yours to build.
apiVersion: v1
kind: List
items:
  - apiVersion: apps/v1
    kind: Deployment
    metadata:
      name: astrabox
    spec:
      replicas: 3
      selector:
        matchLabels: { app: astrabox }
      template:
        metadata:
          labels: { app: astrabox }
          annotations:
            prometheus.io/scrape: "true"
            prometheus.io/port: "8080"
        spec:
          automountServiceAccountToken: false
          # The Service below would otherwise set ASTRABOX_PORT to its own address.
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            fsGroup: 1000
            seccompProfile: { type: RuntimeDefault }
          topologySpreadConstraints:
            - maxSkew: 1
              topologyKey: kubernetes.io/hostname
              whenUnsatisfiable: ScheduleAnyway
              labelSelector:
                matchLabels: { app: astrabox }
          containers:
            - name: service
              image: registry.example.com/astrabox
              command: [astrabox-service]
              env:
                - { name: ASTRABOX_HOST, value: 0.0.0.0 }
                - { name: ASTRABOX_DATA, value: /var/lib/astrabox }
                - { name: ASTRABOX_TENANTS, value: /etc/astrabox/tenants.yaml }
                - { name: ASTRABOX_URL, value: "https://agents.example.com" }
                - { name: ASTRABOX_SHARED_STORE, value: "s3://astrabox/cache" }
              # ASTRABOX_DATABASE_URL, ASTRABOX_SALT, and the store's AWS_* variables.
              envFrom:
                - secretRef: { name: astrabox }
              ports:
                - { name: http, containerPort: 8080 }
              readinessProbe:
                httpGet: { path: /health, port: http }
                periodSeconds: 5
              # A database that is down is no reason to restart.
              livenessProbe:
                tcpSocket: { port: http }
              # Requests go on arriving for a moment after a pod is told to stop.
              lifecycle:
                preStop:
                  exec: { command: [sleep, "5"] }
              resources:
                requests: { cpu: 250m, memory: 256Mi }
                limits: { memory: 1Gi }
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: { drop: [ALL] }
              volumeMounts:
                - { name: data, mountPath: /var/lib/astrabox }
                - { name: tenants, mountPath: /etc/astrabox, readOnly: true }
          volumes:
            # Only a cache and the ready homes, which a new pod makes again.
            - { name: data, emptyDir: { sizeLimit: 10Gi } }
            - { name: tenants, secret: { secretName: astrabox-tenants } }
  - apiVersion: v1
    kind: Service
    metadata:
      name: astrabox
    spec:
      selector: { app: astrabox }
      ports:
        - { name: http, port: 80, targetPort: http }
  - apiVersion: policy/v1
    kind: PodDisruptionBudget
    metadata:
      name: astrabox
    spec:
      maxUnavailable: 1
      selector:
        matchLabels: { app: astrabox }
