//! The plugins and the HTTP server that all runtimes use.

use std::fmt::Write as _;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;

use anyhow::Result;
use tempfile::TempDir;

/// Creates a directory with the peer host, Zod, and the plugins.
pub fn prepare_directory() -> Result<TempDir> {
    let (peers, directory) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/peers"), TempDir::new()?);
    for part in ["worker-host.mjs", "plugins", "node_modules/zod"] {
        copy_recursively(&peers.join(part), &directory.path().join(part))?;
    }
    fs::write(directory.path().join("package.json"), r#"{"dependencies": {"zod": "*"}}"#)?;

    let header = fs::read_to_string(peers.join("plugins/header/index.mjs"))?;
    let write = |name: &str, source: &str| {
        let plugin = directory.path().join("plugins").join(name);
        fs::create_dir(&plugin).and_then(|()| fs::write(plugin.join("index.mjs"), source))
    };
    write("bundle", &(generate_bundled_code()? + &header))?;
    // Plugin ids are unique in a scope, so each of the 1,000 plugins needs its own copy.
    for number in 0..1000 {
        write(&format!("header-{number}"), &header.replace("'header'", &format!("'header-{number}'")))?;
    }
    Ok(directory)
}

/// Generates 1 MiB of bundle-like code: many functions, of which a tenth run at import.
fn generate_bundled_code() -> Result<String> {
    let mut code = String::from("const table = [];\n");
    for n in 0.. {
        writeln!(
            code,
            "function format{n}(record, options = {{}}) {{
               const keys = Object.keys(record).filter((key) => key.length > {n} % 7 || options.all);
               return keys.map((key) => `${{key}}={n}:${{String(record[key]).trim()}}`).join(options.by ?? ', ');
             }}
             table.push({});",
            if n % 10 == 0 { format!("format{n}({{ name: {n} }})") } else { format!("format{n}") }
        )?;
        if code.len() >= 1 << 20 {
            break;
        }
    }
    Ok(code)
}

fn copy_recursively(from: &Path, to: &Path) -> Result<()> {
    if from.is_file() {
        return Ok(fs::copy(from, to).map(drop)?);
    }
    fs::create_dir_all(to)?;
    fs::read_dir(from)?.try_for_each(|entry| {
        let name = entry?.file_name();
        copy_recursively(&from.join(&name), &to.join(&name))
    })
}

/// Answers every request on loopback with a kibibyte, and returns the URL.
pub fn serve_http() -> Result<String> {
    fn serve_connection(mut stream: &TcpStream) -> std::io::Result<()> {
        let response = format!("HTTP/1.1 200 OK\r\ncontent-length: 1024\r\n\r\n{}", "x".repeat(1024));
        for line in BufReader::new(stream).lines() {
            if line?.is_empty() {
                stream.write_all(response.as_bytes())?;
            }
        }
        Ok(())
    }
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let url = format!("http://{}/", listener.local_addr()?);
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            std::thread::spawn(move || serve_connection(&stream));
        }
    });
    Ok(url)
}
