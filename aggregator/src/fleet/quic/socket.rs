//! The UDP socket. It answers from the address that a peer wrote to, as a head node has several.

use std::{
    io::{self, IoSliceMut},
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    slice,
};

use nix::sys::socket::{
    setsockopt,
    sockopt::{RcvBufForce, SndBufForce},
};
use quinn::udp::{self, RecvMeta, UdpSocketState};
use quinn_proto::Transmit;
use socket2::{Domain, Type};
use tokio::{io::Interest, net::UdpSocket};

/// Holds the burst of a fleet that reconnects, and of the answers to it.
const KERNEL_BUFFER: usize = 4 << 20;

pub struct Socket {
    io: UdpSocket,
    state: UdpSocketState,
}

impl Socket {
    pub fn bind(mut address: SocketAddr) -> io::Result<Self> {
        let open = |address| socket2::Socket::new(Domain::for_address(address), Type::DGRAM, None);
        let socket = match open(address) {
            Err(_) if address.ip() == Ipv6Addr::UNSPECIFIED => {
                address.set_ip(Ipv4Addr::UNSPECIFIED.into());
                open(address)?
            }
            opened => opened?,
        };
        if address.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        if setsockopt(&socket, RcvBufForce, &KERNEL_BUFFER).is_err() {
            socket.set_recv_buffer_size(KERNEL_BUFFER)?;
        }
        if setsockopt(&socket, SndBufForce, &KERNEL_BUFFER).is_err() {
            socket.set_send_buffer_size(KERNEL_BUFFER)?;
        }
        if socket.recv_buffer_size()?.min(socket.send_buffer_size()?) < KERNEL_BUFFER {
            tracing::info!(
                "the UDP buffers are small; for thousands of agents, set the sysctls \
                 net.core.rmem_max and net.core.wmem_max to {KERNEL_BUFFER}"
            );
        }
        socket.bind(&address.into())?;
        // This also makes it non-blocking.
        let state = UdpSocketState::new((&socket).into())?;
        Ok(Self { io: UdpSocket::from_std(socket.into())?, state })
    }

    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.io.local_addr()
    }

    pub async fn readable(&self) {
        // It fails only while the runtime shuts down.
        let _ = self.io.readable().await;
    }

    /// One datagram, or several of one peer that the kernel has joined. `None` if none waits.
    pub fn receive(&self, buffer: &mut [u8]) -> Option<RecvMeta> {
        let mut meta = RecvMeta::default();
        let receive = || {
            let buffers = &mut [IoSliceMut::new(buffer)];
            self.state.recv((&self.io).into(), buffers, slice::from_mut(&mut meta))
        };
        self.io.try_io(Interest::READABLE, receive).ok().map(|_| meta)
    }

    /// Never waits, so that one peer cannot hold up the rest. QUIC takes a datagram for which the
    /// kernel has no room as lost, and sends its contents again.
    pub fn send(&self, transmit: &Transmit, buffer: &mut Vec<u8>) {
        let datagram = udp::Transmit {
            destination: transmit.destination,
            ecn: transmit.ecn.and_then(|ecn| udp::EcnCodepoint::from_bits(ecn as u8)),
            contents: &buffer[..transmit.size],
            segment_size: transmit.segment_size,
            src_ip: transmit.src_ip,
        };
        let _ = self.state.send((&self.io).into(), &datagram);
        buffer.clear();
    }
}
