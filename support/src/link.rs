//! A link to a test's own Redis server that can fail or be slow, for one replica alone.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use super::server::Server;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Fault {
    #[default]
    None,
    Down,
    /// It connects, and breaks at a call on the limiter `api`.
    BreaksAtCall,
}

#[derive(Default)]
struct State {
    fault: Fault,
    calls_struck: u64,
    round_trip: Duration,
}

pub struct Link {
    pub url: String,
    state: Arc<Mutex<State>>,
}

impl Link {
    pub fn to(server: &Server) -> Self {
        let (listener, port) = (TcpListener::bind("127.0.0.1:0").unwrap(), server.port);
        let url = format!("redis://{}", listener.local_addr().unwrap());
        let state = Arc::new(Mutex::default());
        let shared = Arc::downgrade(&state);
        thread::spawn(move || {
            for client in listener.incoming() {
                let Some(state) = shared.upgrade() else { return };
                let Ok(server) = TcpStream::connect(("127.0.0.1", port)) else { return };
                thread::spawn(move || {
                    let client = client.unwrap();
                    thread::scope(|scope| {
                        scope.spawn(|| forward(&server, &client, &state));
                        forward(&client, &server, &state);
                    });
                });
            }
        });
        Self { url, state }
    }

    pub fn set(&self, fault: Fault) {
        self.state.lock().unwrap().fault = fault;
    }

    /// Delays what passes by half of `round_trip` each way, however much that is.
    pub fn set_round_trip(&self, round_trip: Duration) {
        self.state.lock().unwrap().round_trip = round_trip;
    }

    pub fn calls_struck(&self) -> u64 {
        self.state.lock().unwrap().calls_struck
    }
}

fn forward(mut from: &TcpStream, mut to: &TcpStream, state: &Mutex<State>) {
    const KEY: &[u8] = b"nextfree:api\r\n";
    let _ = to.set_nodelay(true);
    let (sender, on_the_way) = mpsc::channel::<(Instant, Vec<u8>)>();
    thread::scope(|scope| {
        scope.spawn(move || {
            for (due, bytes) in on_the_way {
                thread::sleep(due.saturating_duration_since(Instant::now()));
                let _ = to.write_all(&bytes);
            }
        });
        let mut buffer = [0; 65_536];
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            let (bytes, mut state) = (&buffer[..count], state.lock().unwrap());
            let is_struck =
                state.fault == Fault::BreaksAtCall && bytes.windows(KEY.len()).any(|it| it == KEY);
            state.calls_struck += u64::from(is_struck);
            if is_struck || state.fault == Fault::Down {
                break;
            }
            let _ = sender.send((Instant::now() + state.round_trip / 2, bytes.to_vec()));
        }
        drop(sender);
    });
    let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
}
