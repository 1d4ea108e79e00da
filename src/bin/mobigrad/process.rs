//! What only a program, and no library, may set: its signals and its allocator.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use mobigrad::{Error, Result};

/// A launcher that signals a process and then its group sends two at once. A person takes longer.
const ONE_KEYSTROKE: Duration = Duration::from_millis(50);

/// A flag that Ctrl-C, SIGTERM or SIGHUP sets. Only a second Ctrl-C ends the process at once.
pub fn set_by_signals() -> Result<Arc<AtomicBool>> {
    let failed = |cause: &dyn std::fmt::Display| Error::Invalid(format!("signals: {cause}"));
    let flag = Arc::new(AtomicBool::new(false));
    let (shared, mut first) = (flag.clone(), None);
    let on_ctrl_c = move || {
        shared.store(true, Relaxed);
        if first.get_or_insert_with(Instant::now).elapsed() > ONE_KEYSTROKE {
            std::process::exit(crate::INTERRUPTED.into());
        }
    };
    ctrlc::set_handler(on_ctrl_c).map_err(|cause| failed(&cause))?;
    #[cfg(unix)]
    for signal in
        [libc::SIGTERM].into_iter().chain((!is_ignored(libc::SIGHUP)).then_some(libc::SIGHUP))
    {
        signal_hook::flag::register(signal, flag.clone()).map_err(|cause| failed(&cause))?;
    }
    Ok(flag)
}

/// Whether the parent, such as `nohup`, has set `signal` to be ignored.
#[cfg(unix)]
fn is_ignored(signal: libc::c_int) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

/// glibc reserves 64 MB of address space for each thread, which under `ulimit -v` is memory lost.
pub fn spare_address_space() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `limit` is valid to write, and no other thread is running yet.
    unsafe {
        let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
        libc::getrlimit(libc::RLIMIT_AS, &mut limit);
        if limit.rlim_cur != libc::RLIM_INFINITY {
            libc::mallopt(libc::M_ARENA_MAX, 1);
        }
    }
}
