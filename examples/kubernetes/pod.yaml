# One sandbox. docs/kubernetes.md explains it. Both images are yours to build.
apiVersion: v1
kind: Pod
metadata:
  name: sandbox-42
  labels:
    astrabox/sandbox: sandbox-42
spec:
  automountServiceAccountToken: false
  restartPolicy: Never
  initContainers:
    # AstraBox hands what it writes to the home's owner, so the home comes first.
    - name: home
      image: registry.example.com/astrabox
      command: [install, -d, -o, "1000", -g, "1000", /home/agent]
      securityContext: { runAsUser: 0 }
      volumeMounts:
        - { name: home, mountPath: /home }
    - name: prepare
      image: registry.example.com/astrabox
      command:
        - astrabox
        - prepare
        - /etc/agent/agent.yaml
        - --profile=/etc/agent/profile.yaml
        - --lock=/etc/agent/agent.lock
        - --locked
        - --vault=/etc/vault/vault.json
        - --cache=/var/cache/astrabox
        - --gateway=http://127.0.0.1:7000
        - --home=/home/agent
      securityContext: { runAsUser: 0 }
      volumeMounts:
        - { name: config, mountPath: /etc/agent }
        - { name: vault, mountPath: /etc/vault }
        - { name: cache, mountPath: /var/cache/astrabox }
        - { name: home, mountPath: /home }
    # A sidecar: it starts before the agent, and runs as long.
    - name: gateway
      image: registry.example.com/astrabox
      restartPolicy: Always
      command:
        - astrabox
        - gateway
        - /etc/agent/agent.yaml
        - --profile=/etc/agent/profile.yaml
        - --vault=/etc/vault/vault.json
        - --listen=127.0.0.1:7000
      env:
        - { name: HOME, value: /tmp }
      # The kubelet's own TCP probe doesn't reach the pod's loopback.
      startupProbe:
        exec: { command: [bash, -c, ": </dev/tcp/127.0.0.1/7000"] }
        periodSeconds: 1
        failureThreshold: 30
      securityContext: { runAsUser: 2000, allowPrivilegeEscalation: false }
      volumeMounts:
        - { name: config, mountPath: /etc/agent }
        - { name: vault, mountPath: /etc/vault }
  containers:
    # It has neither the vault nor the cache. Its command and its way to a model are yours to add.
    - name: agent
      image: registry.example.com/claude-code
      env:
        - { name: HOME, value: /home/agent }
      securityContext:
        runAsUser: 1000
        runAsGroup: 1000
        allowPrivilegeEscalation: false
        capabilities: { drop: [ALL] }
      volumeMounts:
        - { name: home, mountPath: /home }
  volumes:
    - { name: config, configMap: { name: sandbox-42 } }
    - { name: vault, secret: { secretName: sandbox-42 } }
    - { name: cache, hostPath: { path: /var/cache/astrabox, type: DirectoryOrCreate } }
    - { name: home, emptyDir: {} }
