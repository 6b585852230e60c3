fn main() -> std::process::ExitCode {
    // The demo's agents run this program again as their NVML child.
    topofleet_agent::nvml::run_if_child();
    topofleet_sim::cli::main()
}
