//! Asynchronous port events from libibverbs, which take the place of polling.
#![allow(unsafe_code)]

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::CStr,
    io,
    mem::MaybeUninit,
    os::fd::{AsRawFd, RawFd},
    ptr::NonNull,
    sync::Arc,
    time::Duration,
};

use nix::libc;
use rdma_sys::{
    ibv_ack_async_event, ibv_async_event, ibv_close_device, ibv_context, ibv_event_type,
    ibv_free_device_list, ibv_get_async_event, ibv_get_device_list, ibv_get_device_name,
    ibv_open_device,
};
use tokio::{
    io::{Interest, unix::AsyncFd},
    sync::Notify,
    task::{self, AbortHandle, JoinSet},
    time,
};
use topofleet_common::{
    SmolStr,
    report::{PortRole, RdmaPort},
};

/// Events come in bursts, and a storm of them must not become a busy loop.
const GATHER: Duration = Duration::from_millis(100);
/// Opening a device waits for its firmware.
const OPEN_DEADLINE: Duration = Duration::from_secs(5);
/// Some drivers send no event when a device is removed, and wait for every user to close it.
const REMOVAL_POLL: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct PortEvents {
    /// By device; `None` where it could not be opened.
    listeners: BTreeMap<SmolStr, Option<AbortHandle>>,
    tasks: JoinSet<()>,
    changed: Arc<Notify>,
    /// An open that hangs. No second one is started beside it.
    stuck: Option<task::JoinHandle<io::Result<Device>>>,
}

fn is_live(listener: &Option<AbortHandle>) -> bool {
    listener.as_ref().is_some_and(|task| !task.is_finished())
}

impl PortEvents {
    /// Listens to the devices of these ports. One that cannot be opened is tried again next time.
    pub async fn follow(&mut self, ports: &[RdmaPort]) {
        while self.tasks.try_join_next().is_some() {}
        self.stuck.take_if(|open| open.is_finished());
        let data = ports.iter().filter(|port| port.role == PortRole::Data);
        let devices: BTreeSet<_> = data.map(|port| port.device.clone()).collect();
        let gone = self.listeners.extract_if(.., |name, _| !devices.contains(name));
        gone.filter_map(|(_, listener)| listener).for_each(|task| task.abort());
        for name in devices {
            if self.listeners.get(&name).is_some_and(is_live) {
                continue;
            }
            let listener = self.listen(name.clone()).await;
            match &listener {
                Ok(_) => {
                    tracing::info!("listening for port events of {name}");
                    // The port may have changed between the last read and now.
                    self.changed.notify_one();
                }
                Err(_) if self.listeners.contains_key(&name) => {}
                Err(error) => tracing::warn!("polling {name}, which gives no port events: {error}"),
            }
            self.listeners.insert(name, listener.ok());
        }
    }

    async fn listen(&mut self, name: SmolStr) -> io::Result<AbortHandle> {
        if self.stuck.is_some() {
            return Err(io::ErrorKind::TimedOut.into());
        }
        let open = self.stuck.insert(task::spawn_blocking(move || Device::open(&name)));
        let opened = time::timeout(OPEN_DEADLINE, open).await?;
        self.stuck = None;
        // SAFETY: a device keeps its one descriptor open until it is dropped.
        let device = unsafe { AsyncFd::register_with_interest(opened??, Interest::READABLE) };
        let device = device.map_err(|error| error.into_parts().1)?;
        let changed = self.changed.clone();
        Ok(self.tasks.spawn(async move {
            let fatal = ibv_event_type::IBV_EVENT_DEVICE_FATAL as u32;
            let mut alive = true;
            while alive {
                let event = device.async_io(Interest::READABLE, Device::take_event);
                alive = match time::timeout(REMOVAL_POLL, event).await {
                    Ok(event) => event.is_ok_and(|kind| kind != fatal),
                    Err(_) if device.get_ref().is_present() => continue,
                    Err(_) => false,
                };
                changed.notify_one();
            }
        }))
    }

    pub fn cover_all(&self) -> bool {
        !self.listeners.is_empty() && self.listeners.values().all(is_live)
    }

    /// If this is cancelled, the caller must read the ports anyway.
    pub async fn next(&mut self) {
        self.changed.notified().await;
        time::sleep(GATHER).await;
    }
}

struct Device(NonNull<ibv_context>);

// SAFETY: libibverbs is thread-safe.
unsafe impl Send for Device {}
// SAFETY: as above.
unsafe impl Sync for Device {}

impl Device {
    fn open(name: &str) -> io::Result<Self> {
        let mut count = 0;
        // SAFETY: the list holds `count` devices until it is freed, and an open device outlives it.
        let device = unsafe {
            let list = ibv_get_device_list(&raw mut count);
            if list.is_null() {
                return Err(io::Error::last_os_error());
            }
            let found = (0..count as usize).map(|index| *list.add(index)).find(|&device| {
                CStr::from_ptr(ibv_get_device_name(device)).to_bytes() == name.as_bytes()
            });
            let context = found.ok_or_else(|| io::Error::other("libibverbs does not list it"));
            let context = context.and_then(|device| {
                NonNull::new(ibv_open_device(device)).ok_or_else(io::Error::last_os_error)
            });
            ibv_free_device_list(list);
            Self(context?)
        };
        // SAFETY: the descriptor is open for as long as the device is.
        if unsafe { libc::fcntl(device.as_raw_fd(), libc::F_SETFL, libc::O_NONBLOCK) } < 0 {
            return Err(io::Error::last_os_error());
        }
        Ok(device)
    }

    fn is_present(&self) -> bool {
        // SAFETY: an open context keeps its device, whose path in sysfs is a C string.
        let path = unsafe { CStr::from_ptr((*(*self.0.as_ptr()).device).dev_path.as_ptr()) };
        nix::sys::stat::stat(path).is_ok()
    }

    /// The event's type as a number, since a newer library has types that the enum lacks.
    fn take_event(&self) -> io::Result<u32> {
        let mut event = MaybeUninit::<ibv_async_event>::zeroed();
        let event = event.as_mut_ptr();
        // SAFETY: the context is open, and each event that is taken is acknowledged once.
        unsafe {
            if ibv_get_async_event(self.0.as_ptr(), event) != 0 {
                return Err(io::Error::last_os_error());
            }
            let kind = (&raw const (*event).event_type).cast::<u32>().read();
            ibv_ack_async_event(event);
            Ok(kind)
        }
    }
}

impl AsRawFd for Device {
    fn as_raw_fd(&self) -> RawFd {
        // SAFETY: the context is open.
        unsafe { (*self.0.as_ptr()).async_fd }
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        // SAFETY: the context is open, and no event is left unacknowledged.
        unsafe { ibv_close_device(self.0.as_ptr()) };
    }
}
