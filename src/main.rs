fn main() -> std::process::ExitCode {
    ovn_netpol::main()
}
