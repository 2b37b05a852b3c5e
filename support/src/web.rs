//! A small HTTP/1.1 client, and the gateway example as a process, both on loopback.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Lines, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{Child, ChildStderr, Command, Stdio};
use std::sync::LazyLock;

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HashMap<String, String>,
    pub body: String,
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }
}

/// One request on a connection of its own.
pub fn get(server: SocketAddr, path: &str, headers: &[(&str, &str)]) -> Reply {
    let headers: String =
        headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    let mut stream = TcpStream::connect(server).unwrap();
    let request =
        format!("GET {path} HTTP/1.1\r\nhost: test\r\nconnection: close\r\n{headers}\r\n");
    stream.write_all(request.as_bytes()).unwrap();
    let mut text = String::new();
    stream.read_to_string(&mut text).unwrap();
    let (head, body) = text.split_once("\r\n\r\n").unwrap();
    let headers = head.lines().filter_map(|line| line.split_once(": "));
    Reply {
        status: head[9..12].parse().unwrap(),
        headers: headers.map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
        body: body.to_owned(),
    }
}

/// How many of `count` requests get a 200. The rest must get a 429.
pub fn passed(server: SocketAddr, count: usize, headers: &[(&str, &str)]) -> usize {
    let statuses = (0..count).map(|_| get(server, "/", headers).status);
    statuses
        .inspect(|status| assert!([200, 429].contains(status)))
        .filter(|&status| status == 200)
        .count()
}

/// Built on first use, because running one test target doesn't build the examples.
static GATEWAY: LazyLock<String> = LazyLock::new(|| {
    // With the same features as the tests, so that nothing is built twice.
    let arguments = "build --workspace --all-features --example gateway --message-format=json";
    let mut cargo = Command::new(env!("CARGO"));
    // Cargo sets these for a test, and a build script that watches them would run again.
    let own = std::env::vars().map(|(name, _)| name);
    for name in own.filter(|it| it.starts_with("CARGO_PKG_") || it.starts_with("CARGO_MANIFEST_")) {
        cargo.env_remove(name);
    }
    let built = cargo.args(arguments.split(' ')).stderr(Stdio::inherit()).output().unwrap();
    let messages =
        serde_json::Deserializer::from_slice(&built.stdout).into_iter::<serde_json::Value>();
    let executable = messages
        .filter_map(|message| Some(message.ok()?["executable"].as_str()?.to_owned()))
        .last();
    executable.expect("the gateway builds")
});

pub fn gateway_command(arguments: &[&str]) -> Command {
    let mut command = Command::new(&*GATEWAY);
    command.args(["--listen", "127.0.0.1:0"]).args(arguments);
    command
}

pub struct Gateway {
    process: Child,
    log: Lines<BufReader<ChildStderr>>,
    pub address: SocketAddr,
}

impl Gateway {
    pub fn start(arguments: &[&str]) -> Self {
        let mut process = gateway_command(arguments)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let greeting =
            BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let log = BufReader::new(process.stderr.take().unwrap()).lines();
        Self { process, log, address: greeting.rsplit(' ').next().unwrap().parse().unwrap() }
    }

    pub fn wait_for_metric(&self, line: &str) {
        let is_there = |_| {
            std::thread::sleep(std::time::Duration::from_millis(20));
            get(self.address, "/metrics", &[]).body.lines().any(|it| it == line)
        };
        assert!((0..1_000).any(is_there), "it never reported {line:?}");
    }

    pub fn wait_for_log(&mut self, text: &str) {
        assert!(
            self.log.any(|line| line.unwrap().contains(text)),
            "it ended without logging {text:?}"
        );
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
