//! Little memory, and file systems that lack things.

use std::os::unix::process::CommandExt;

use image::{Rgba, RgbaImage};
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;

use crate::workspace::{SMALL_RUN, Workspace, json_lines, noise};

/// Its exit code, and what it printed, with `megabytes` of address space.
fn capped(workspace: &Workspace, megabytes: u32, arguments: &str) -> (Option<i32>, String, String) {
    let mut command = workspace.after(&format!("ulimit -v {}", megabytes << 10), arguments);
    let output = command.env("RAYON_NUM_THREADS", "2").output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    (output.status.code(), stdout, stderr)
}

#[test]
fn more_address_space_never_does_harm() {
    let workspace = Workspace::new();
    for megabytes in [200, 2100, 2200, 2300, 2400, 2500, 2600] {
        let result = capped(&workspace, megabytes, &format!("{SMALL_RUN} --epochs 1 --overwrite"));
        assert_eq!(result.0, Some(0), "{megabytes}: {result:?}");
    }
}

#[test]
fn the_probes_and_the_image_cache_keep_within_the_limit() {
    let (workspace, mut rng) = (Workspace::new(), Xoshiro256PlusPlus::seed_from_u64(0));
    assert_eq!(capped(&workspace, 200, "cost --model mobilenet_mini").0, Some(0));
    let mut list = "path,label\n".to_owned();
    for index in 0..8 {
        workspace.save(&format!("{index}.bmp"), noise(&mut rng, 640, 640));
        list += &format!("{index}.bmp,{}\n", index % 2).repeat(25);
    }
    workspace.write("list.csv", list);
    // Decoded, they take 245 MB.
    let result = capped(
        &workspace,
        200,
        "train --data list.csv --model tiny.toml --size 560 --batch 2 --epochs 1",
    );
    assert_eq!(result.0, Some(0), "{result:?}");
}

#[test]
fn the_classifier_s_stage_alone_needs_no_memory_for_a_backward_pass() {
    let workspace = Workspace::trained();
    let train = "train --data photos --weights run/model.safetensors --out new --size 480 --batch 8 --overwrite";
    let outcomes = (100..400).step_by(10).map(|megabytes| {
        (megabytes, capped(&workspace, megabytes, &format!("{train} --epochs 1")))
    });
    let mut outcomes = outcomes.inspect(|(_, result)| {
        assert!(result.0 == Some(0) || result.2.contains("MB of memory"), "{result:?}")
    });
    let (least, _) = outcomes.find(|(_, result)| result.0 == Some(0)).unwrap();
    assert!(capped(&workspace, least, &format!("{train} --epochs 2")).2.contains("MB of memory"));
}

#[test]
fn huge_photos_are_decoded_one_at_a_time_or_named() {
    let workspace = Workspace::stored();
    // 144 MB when it is decoded.
    workspace.save("huge.png", RgbaImage::from_pixel(6000, 6000, Rgba([200, 30, 30, 255])));
    let predict = "predict saved.safetensors huge.png huge.png huge.png photos/red/0.png --json";
    let (code, stdout, stderr) = capped(&workspace, 280, predict);
    assert_eq!((code, json_lines(stdout).len()), (Some(0), 4), "{stderr}");
    let (code, stdout, stderr) = capped(&workspace, 140, predict);
    assert_eq!((code, json_lines(stdout).len()), (Some(1), 1));
    assert!(stderr.contains("huge.png: decoding it needs"), "{stderr}");
}

/// Makes the system calls `numbers` of this process and its children fail with `error`.
fn refuse(numbers: [libc::c_long; 4], error: i32) -> std::io::Result<()> {
    let step = |code: u32, jt, k| libc::sock_filter { code: code as u16, jt, jf: 0, k };
    let is =
        |place: usize| step(libc::BPF_JMP | libc::BPF_JEQ, 4 - place as u8, numbers[place] as u32);
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_ABS, 0, 0),
        is(0),
        is(1),
        is(2),
        is(3),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | error as u32),
    ];
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // SAFETY: `program` and its steps outlive the calls, which only read them.
    let failed = unsafe {
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0
            || libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) != 0
    };
    if failed { Err(std::io::Error::last_os_error()) } else { Ok(()) }
}

#[test]
fn a_file_system_with_no_locks_permissions_or_sync_takes_a_run() {
    let workspace = Workspace::new();
    let calls = [libc::SYS_flock, libc::SYS_fchmod, libc::SYS_fsync, libc::SYS_fdatasync];
    // A disk that fails to sync has lost the bytes, and that is still an error.
    for (error, code) in
        [(libc::ENOSYS, 0), (libc::EOPNOTSUPP, 0), (libc::EINVAL, 0), (libc::EIO, 1)]
    {
        let mut command = workspace.command(&format!("{SMALL_RUN} --epochs 2 --overwrite"));
        // SAFETY: `refuse` allocates nothing and takes no lock.
        let output = unsafe { command.pre_exec(move || refuse(calls, error)) }.output().unwrap();
        assert_eq!(output.status.code(), Some(code), "{output:?}");
    }
}

#[test]
fn a_full_standard_error_is_no_panic() {
    let workspace = Workspace::stored();
    let commands = [
        ("predict saved.safetensors gone.png", 1),
        ("eval saved.safetensors --data photos --json", 0),
        ("train --data gone", 1),
    ];
    for (arguments, code) in commands {
        let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
        assert_eq!(
            workspace.command(arguments).stderr(full).output().unwrap().status.code(),
            Some(code)
        );
    }
}
