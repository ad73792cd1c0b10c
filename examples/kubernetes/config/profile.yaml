networking:
  type: limited
  allowed_hosts: [api.anthropic.com, github.com, mcp.example.com]
