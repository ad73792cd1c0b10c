//! [`testkit::mcp`]'s server, as a command.

fn main() {
    testkit::mcp::serve_stdio();
}
