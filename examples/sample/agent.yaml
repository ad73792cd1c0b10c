program: claude-code
mcp_servers:
  files:
    command: npx
    args: ["-y", "@modelcontextprotocol/server-filesystem", "/workspace"]
  tickets:
    url: https://mcp.example.com/mcp
    tools:
      exclude: [delete_all]
skills:
  - ./skills/release-notes
  - name: house-style
    description: Use when writing prose.
    instructions: Be brief.
