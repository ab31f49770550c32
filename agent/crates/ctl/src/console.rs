//! Prints messages, and asks the user to confirm a plan.
//!
//! A failure to print is ignored, because a closed pipe must not stop a change halfway.

use std::{
    fmt::Display,
    io::{self, Write},
};

use anyhow::{Context, Result, bail};

/// The flags of every command that changes something.
#[derive(clap::Args)]
pub struct Confirmation {
    /// Go ahead without asking.
    #[arg(short, long)]
    yes: bool,
    /// Show the plan, and change nothing.
    #[arg(long)]
    dry_run: bool,
}

impl Confirmation {
    /// Prints the plan, and returns true if it is to be carried out. Returns false for a dry run,
    /// and fails if the user declines.
    pub fn confirm(&self, steps: &[String]) -> Result<bool> {
        say("Plan:");
        for step in steps {
            say(format!("  - {step}"));
        }

        if self.dry_run {
            say("Dry run: nothing was changed.");
            return Ok(false);
        }
        if self.yes {
            return Ok(true);
        }

        eprint!("Go ahead? [y/N] ");
        let mut answer = String::new();
        io::stdin()
            .read_line(&mut answer)
            .context("cannot read the answer")?;
        if !matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") {
            bail!("nothing was changed; answer y, or pass --yes");
        }
        Ok(true)
    }
}

/// Prints a line to standard output.
pub fn say(text: impl Display) {
    writeln!(io::stdout(), "{}", mask_control_characters(text)).ok();
}

/// Prints a line to standard error.
pub fn warn(text: impl Display) {
    writeln!(io::stderr(), "{}", mask_control_characters(text)).ok();
}

/// Keeps escape sequences from the terminal. Errors can quote file names, which tenants choose.
fn mask_control_characters(text: impl Display) -> String {
    let is_masked = |character: char| character.is_control() && character != '\n';
    text.to_string().replace(is_masked, "?")
}
