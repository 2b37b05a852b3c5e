//! A link to a test's own Redis server that can fail, for one replica alone.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use super::server::Server;

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    None,
    Down,
    /// It connects, and breaks at a call on the limiter `api`.
    BreaksAtCall,
    /// The same, but it goes silent.
    SilentAtCall,
}

pub struct Link {
    pub url: String,
    /// And the number of calls that it has struck.
    fault: Arc<Mutex<(Fault, u64)>>,
}

impl Link {
    pub fn to(server: &Server) -> Self {
        let (listener, port) = (TcpListener::bind("127.0.0.1:0").unwrap(), server.port);
        let url = format!("redis://{}", listener.local_addr().unwrap());
        let fault = Arc::new(Mutex::new((Fault::None, 0)));
        let shared = Arc::clone(&fault);
        thread::spawn(move || {
            for client in listener.incoming() {
                let Ok(server) = TcpStream::connect(("127.0.0.1", port)) else { return };
                let fault = Arc::clone(&shared);
                thread::spawn(move || forward(&client.unwrap(), &server, &fault));
            }
        });
        Self { url, fault }
    }

    pub fn set(&self, fault: Fault) {
        self.fault.lock().unwrap().0 = fault;
    }

    pub fn calls_struck(&self) -> u64 {
        self.fault.lock().unwrap().1
    }
}

fn forward(mut client: &TcpStream, mut server: &TcpStream, fault: &Mutex<(Fault, u64)>) {
    const KEY: &[u8] = b"nextfree:api\r\n";
    thread::scope(|scope| {
        scope.spawn(move || std::io::copy(&mut { server }, &mut { client }));
        let (mut buffer, mut is_silent) = ([0; 65_536], false);
        while let Ok(count @ 1..) = client.read(&mut buffer) {
            let is_call = buffer[..count].windows(KEY.len()).any(|it| it == KEY);
            let (fault, struck) = &mut *fault.lock().unwrap();
            *struck += u64::from(is_call && *fault != Fault::None);
            is_silent |= is_call && *fault == Fault::SilentAtCall;
            if *fault == Fault::Down || is_call && *fault == Fault::BreaksAtCall {
                break;
            } else if !is_silent {
                let _ = server.write_all(&buffer[..count]);
            }
        }
        let _ = (client.shutdown(Shutdown::Both), server.shutdown(Shutdown::Both));
    });
}
