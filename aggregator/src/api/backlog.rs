//! Bounds the memory of replies that wait for their callers to read them.
//!
//! Making the next caller wait for room would let anyone block the API by not reading. So the
//! connection that has gone longest without reading is closed.

use std::{collections::VecDeque, convert::Infallible};

use parking_lot::Mutex;
use tokio::sync::oneshot;

/// Room for a roomful of people who open the page at once over slow links.
const ALWAYS_ALLOWED: usize = 8 << 20;
/// Or this many of the largest reply that waits, so that the bound suits a cluster of any size.
const LARGEST_REPLIES: usize = 3;

/// Ends when its connection is to be closed. Dropping it gives the room back.
pub type Eviction = oneshot::Receiver<Infallible>;

/// The size of each reply that waits, the longest first.
#[derive(Default)]
pub struct Backlog(Mutex<VecDeque<(usize, oneshot::Sender<Infallible>)>>);

impl Backlog {
    pub fn wait(&self, bytes: usize) -> Eviction {
        let (sender, eviction) = oneshot::channel();
        let mut waiting = self.0.lock();
        waiting.retain(|(_, sender)| !sender.is_closed());
        waiting.push_back((bytes, sender));
        loop {
            let sizes = waiting.iter().map(|&(bytes, _)| bytes);
            let largest = sizes.clone().max().unwrap_or(0);
            if sizes.sum::<usize>() <= ALWAYS_ALLOWED.max(LARGEST_REPLIES * largest) {
                return eviction;
            }
            waiting.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_wait_ends_first_and_a_caller_that_reads_keeps_its_reply() {
        let backlog = Backlog::default();
        let evicted =
            |one: &mut Eviction| one.try_recv() == Err(oneshot::error::TryRecvError::Closed);
        let [reader, mut first, mut second] = [(); 3].map(|()| backlog.wait(ALWAYS_ALLOWED));
        drop(reader);
        let mut reader = backlog.wait(ALWAYS_ALLOWED);
        assert!(!evicted(&mut first));
        let _next = backlog.wait(ALWAYS_ALLOWED);
        assert_eq!([&mut first, &mut second, &mut reader].map(evicted), [true, false, false]);
    }
}
