//! The kubectl plugin. Its code is in the crate `croft-ctl`.

fn main() -> std::process::ExitCode {
    croft_ctl::main()
}
