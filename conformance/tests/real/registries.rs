//! The package `zebra`, as npm's and Python's registries serve it.

use std::io;

use serde_json::json;
use testkit::http::{Reply, Request, respond, respond_json};

use crate::process::shell;

const WHEEL: &str = "zebra-1.0-py3-none-any.whl";

/// Answers as an npm registry whose `zebra` has this script as its command.
pub fn npm(
    scheme: &'static str,
    script: &str,
) -> impl Fn(&Request, Reply<'_>) -> io::Result<()> + use<> {
    let folder = tempfile::tempdir().unwrap();
    let manifest = json!({ "name": "zebra", "version": "1.0.0", "bin": { "zebra": "zebra" } });
    testkit::write(folder.path().join("package/package.json"), manifest.to_string());
    testkit::write(folder.path().join("package/zebra"), script);
    shell(&folder, "tar -czf zebra.tgz package");
    let archive = std::fs::read(folder.path().join("zebra.tgz")).unwrap();
    move |request, reply| {
        let mut version = manifest.clone();
        version["dist"]["tarball"] =
            json!(format!("{scheme}://{}/zebra.tgz", request.header("host").unwrap()));
        let listing =
            json!({ "dist-tags": { "latest": "1.0.0" }, "versions": { "1.0.0": version } });
        match request.path() {
            "/zebra" => respond_json(reply, 200, &listing),
            "/zebra.tgz" => respond(reply, 200, &[], &archive),
            _ => respond(reply, 404, &[], ""),
        }
    }
}

/// Answers every request with a wheel of this module, whose `main` is the command `zebra`.
pub fn wheel(module: &str) -> impl Fn(&Request, Reply<'_>) -> io::Result<()> + use<> {
    let folder = tempfile::tempdir().unwrap();
    testkit::write(folder.path().join("zebra/__init__.py"), module);
    for (name, content) in [
        ("METADATA", "Metadata-Version: 2.1\nName: zebra\nVersion: 1.0\n"),
        ("WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"),
        ("entry_points.txt", "[console_scripts]\nzebra = zebra:main\n"),
        ("RECORD", ""),
    ] {
        testkit::write(folder.path().join("zebra-1.0.dist-info").join(name), content);
    }
    shell(&folder, &format!("python3 -m zipfile -c {WHEEL} zebra zebra-1.0.dist-info"));
    let wheel = std::fs::read(folder.path().join(WHEEL)).unwrap();
    move |request, reply| match &*request.method {
        "HEAD" => respond(reply, 405, &[], ""),
        _ => respond(reply, 200, &[], &wheel),
    }
}

/// Answers as an index whose wheel is on the server at this URL.
pub fn index(files: &str) -> impl Fn(&Request, Reply<'_>) -> io::Result<()> + use<> {
    let page = format!("<a href=\"{files}/{WHEEL}\">{WHEEL}</a>");
    move |_, reply| respond(reply, 200, &["Content-Type: text/html"], &page)
}
