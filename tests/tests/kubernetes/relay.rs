//! A TCP relay on loopback, which gives one test an outage of the server that all share.

use std::{
    io,
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
};

/// Far more than a test opens.
const MAX_CONNECTIONS: usize = 5000;

pub struct Relay {
    pub address: SocketAddr,
    /// `None` while it is down.
    open: Arc<Mutex<Option<Vec<TcpStream>>>>,
}

impl Relay {
    pub fn to(server: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self {
            address: listener.local_addr().unwrap(),
            open: Arc::new(Mutex::new(Some(Vec::new()))),
        };
        let open = relay.open.clone();
        thread::spawn(move || {
            for near in listener.incoming().take(MAX_CONNECTIONS).flatten() {
                let Some(open) = &mut *open.lock().unwrap() else { continue };
                let far = TcpStream::connect(server).unwrap();
                for (from, to) in [(&near, &far), (&far, &near)] {
                    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                    thread::spawn(move || {
                        let _ = io::copy(&mut from, &mut to);
                        let _ = to.shutdown(Shutdown::Both);
                    });
                }
                open.push(near);
            }
        });
        relay
    }

    /// Drops every connection, and takes new ones only if `up`.
    pub fn reset(&self, up: bool) {
        let old = std::mem::replace(&mut *self.open.lock().unwrap(), up.then(Vec::new));
        for stream in old.into_iter().flatten() {
            let _ = stream.shutdown(Shutdown::Both);
        }
    }
}
