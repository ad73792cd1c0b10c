networking:
  type: limited
  allowed_hosts: ["*.example.com"]
registries:
  npm: https://npm.example.com
