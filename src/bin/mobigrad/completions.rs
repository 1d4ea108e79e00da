use clap::CommandFactory;
use clap_complete::Shell;

/// Prints a script that completes these commands in a shell.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  source <(mobigrad completions bash)")]
pub struct Arguments {
    /// The shell
    shell: Shell,
}

impl Arguments {
    pub fn run(self) -> mobigrad::Result<()> {
        let mut script = Vec::new();
        clap_complete::generate(
            self.shell,
            &mut crate::Command::command(),
            "mobigrad",
            &mut script,
        );
        crate::options::print(&String::from_utf8_lossy(&script))
    }
}
