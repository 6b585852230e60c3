fn main() -> std::process::ExitCode {
    topofleet::cli::main(std::env::args_os())
}
