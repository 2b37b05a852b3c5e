//! Proxies in front of a test's own Redis servers: a real one, and a mock of a hosted service.

use std::io::Write;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::thread;

use super::millis;
use super::server::{Server, free_port};

/// It routes by a command's first key, and closes the connection on a command that it doesn't know.
pub struct Twemproxy {
    process: Child,
    pub url: String,
}

impl Twemproxy {
    pub fn to(servers: &[Server]) -> Self {
        (0..5).find_map(|_| Self::launch(servers)).expect("nutcracker starts")
    }

    /// `None` if it exits before it is ready, as when another test has just taken a port.
    fn launch(servers: &[Server]) -> Option<Self> {
        let (port, directory) = (free_port(), tempfile::tempdir().unwrap());
        let mut settings = format!(
            "pool:\n  listen: 127.0.0.1:{port}\n  redis: true\n  hash: murmur\n  distribution: modula\n  servers:\n"
        );
        for (index, server) in servers.iter().enumerate() {
            settings += &format!("   - 127.0.0.1:{}:1 server{index}\n", server.port);
        }
        std::fs::write(directory.path().join("proxy.yml"), settings).unwrap();
        // Debian's place for it is on root's path only.
        let program = Some("/usr/sbin/nutcracker").filter(|it| Path::new(it).exists());
        let process = Command::new(program.unwrap_or("nutcracker"))
            .args(["-c", "proxy.yml", "-a", "127.0.0.1", "-s", &free_port().to_string()])
            .current_dir(&directory)
            .stderr(Stdio::null())
            .spawn()
            .unwrap_or_else(|error| panic!("nutcracker can't be started: {error}"));
        let mut proxy = Self { process, url: format!("redis://127.0.0.1:{port}") };
        while proxy.process.try_wait().unwrap().is_none() {
            if TcpStream::connect(("127.0.0.1", port)).is_ok() {
                return Some(proxy);
            }
            thread::sleep(millis(10));
        }
        None
    }
}

impl Drop for Twemproxy {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}

/// The URL of a proxy that answers a script with the error that `refusal` gives for its keys, if any.
pub fn refusing_scripts(
    server: &Server,
    refusal: impl Fn(&[Vec<u8>]) -> Option<&'static str> + Send + Sync + 'static,
) -> String {
    let (listener, port) = (TcpListener::bind("127.0.0.1:0").unwrap(), server.port);
    let (url, refusal) = (format!("redis://{}", listener.local_addr().unwrap()), Arc::new(refusal));
    thread::spawn(move || {
        for client in listener.incoming() {
            let Ok(server) = TcpStream::connect(("127.0.0.1", port)) else { return };
            let refusal = Arc::clone(&refusal);
            thread::spawn(move || filter(&client.unwrap(), &server, &*refusal));
        }
    });
    url
}

fn filter(
    client: &TcpStream,
    mut server: &TcpStream,
    refusal: &impl Fn(&[Vec<u8>]) -> Option<&'static str>,
) {
    let _ = (client.set_nodelay(true), server.set_nodelay(true));
    thread::scope(|scope| {
        scope.spawn(move || std::io::copy(&mut { server }, &mut { client }));
        let mut parser = redis::Parser::new();
        while let Ok(command) = parser.parse_value(client) {
            let words: Vec<Vec<u8>> = redis::from_redis_value(command).unwrap();
            let keys = words[0]
                .starts_with(b"EVAL")
                .then(|| &words[3..][..String::from_utf8_lossy(&words[2]).parse().unwrap()]);
            let mut command = redis::Cmd::new();
            match keys.and_then(refusal) {
                // The server words the error, so that it keeps its place among the replies.
                Some(error) => {
                    command.arg(&["EVAL", "return redis.error_reply(ARGV[1])", "0", error])
                }
                None => command.arg(&words),
            };
            let _ = server.write_all(&command.get_packed_command());
        }
        let _ = (client.shutdown(Shutdown::Both), server.shutdown(Shutdown::Both));
    });
}
