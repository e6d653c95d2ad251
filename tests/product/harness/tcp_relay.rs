//! A relay in front of PostgreSQL whose connections can go silent, as they do behind a failed NAT.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread,
};

use reqwest::Url;

use super::{database::Database, output::contains_text};

pub struct TcpRelay {
    /// Of the database through this relay.
    pub url: String,
    state: Arc<RelayState>,
}

#[derive(Default)]
struct RelayState {
    trigger_text: Mutex<Option<&'static str>>,
    /// Kept open, so that neither peer learns of the failure.
    silent_sockets: Mutex<Vec<TcpStream>>,
}

impl TcpRelay {
    pub fn start(database: &Database) -> TcpRelay {
        let mut url: Url = database.location.parse().unwrap();
        let server_address = url.socket_addrs(|| Some(5432)).unwrap()[0];
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        url.set_host(Some("127.0.0.1")).unwrap();
        url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
        url.set_query(Some("sslmode=disable"));
        let state = Arc::new(RelayState::default());
        let relay = TcpRelay { url: url.into(), state: state.clone() };
        thread::spawn(move || {
            for client in listener.incoming().map(Result::unwrap) {
                let server = TcpStream::connect(server_address).unwrap();
                let is_silent = Arc::new(AtomicBool::new(false));
                for (source, target) in [(&client, &server), (&server, &client)] {
                    let source = source.try_clone().unwrap();
                    let target = target.try_clone().unwrap();
                    let state = state.clone();
                    let is_silent = is_silent.clone();
                    thread::spawn(move || forward_bytes(source, target, &state, &is_silent));
                }
            }
        });
        relay
    }

    /// The next connection that carries `text` forwards nothing from then on.
    pub fn silence_connection_at(&self, text: &'static str) {
        *self.state.trigger_text.lock().unwrap() = Some(text);
    }

    pub fn has_silent_connection(&self) -> bool {
        self.state.trigger_text.lock().unwrap().is_none()
    }
}

fn forward_bytes(mut source: TcpStream, mut target: TcpStream, state: &RelayState, is_silent: &AtomicBool) {
    target.set_nodelay(true).unwrap();
    let mut buffer = vec![0; 1 << 16];
    while let Ok(length @ 1..) = source.read(&mut buffer) {
        let bytes = &buffer[..length];
        if state.trigger_text.lock().unwrap().take_if(|text| contains_text(bytes, text)).is_some() {
            is_silent.store(true, SeqCst);
            state.silent_sockets.lock().unwrap().push(target.try_clone().unwrap());
        }
        if !is_silent.load(SeqCst) && target.write_all(bytes).is_err() {
            break;
        }
    }
    if !is_silent.load(SeqCst) {
        _ = target.shutdown(Shutdown::Write);
    }
}
