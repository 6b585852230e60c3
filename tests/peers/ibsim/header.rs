//! Preloaded before umad2sim, which asks libibumad how long a packet's header is. libibumad says 56
//! unless it opened the port itself, while the kernel gives a program that enables P_Keys 64.

const HEADER_SIZE: usize = 64;

#[unsafe(no_mangle)]
pub extern "C" fn umad_size() -> usize {
    HEADER_SIZE
}

#[unsafe(no_mangle)]
pub extern "C" fn umad_get_mad(packet: *mut u8) -> *mut u8 {
    packet.wrapping_add(HEADER_SIZE)
}
