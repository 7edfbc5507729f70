//! The program finds the cluster wherever kubectl does.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::support::*;

/// Starts an HTTP and SOCKS5 proxy that leads to the API server, whatever it is asked for. It counts its clients.
fn start_proxy(port: u16) -> Arc<AtomicUsize> {
    let (listener, clients) = (TcpListener::bind(("127.0.0.1", port)).unwrap(), Arc::<AtomicUsize>::default());
    let count = clients.clone();
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            count.fetch_add(1, Ordering::SeqCst);
            std::thread::spawn(move || relay(&client));
        }
    });
    clients
}

fn relay(mut client: &TcpStream) -> std::io::Result<()> {
    let mut reader = BufReader::new(client);
    if reader.fill_buf()?.first() == Some(&5) {
        for reply in [&[5, 0][..], &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]] {
            let _request = reader.read(&mut [0; 300])?;
            client.write_all(reply)?;
        }
    } else {
        reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).for_each(drop);
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
    }
    let server = &TcpStream::connect("127.0.0.1:6443")?;
    std::thread::scope(|scope| {
        scope.spawn(move || std::io::copy(&mut { server }, &mut client));
        let _ = std::io::copy(&mut reader, &mut { server });
        server.shutdown(Shutdown::Both)
    })
}

#[test]
fn proxies_and_lists_of_kubeconfigs_mean_what_they_do_to_kubectl() {
    let stack = Stack::new(Ovn::New);
    let clients = start_proxy(3128);
    // Only the proxy leads to the server of `far`.
    stack.site.shell(
        "cp kubeconfig far; sed 's/\"kubernetes\"/\"\"/' kubeconfig >empty-name
         kubectl --kubeconfig far config set-cluster stack --server https://192.0.2.1:6443 --tls-server-name kubernetes
         for scheme in http socks5; do
           cp far $scheme; kubectl --kubeconfig $scheme config set-cluster stack --proxy-url $scheme://127.0.0.1:3128
         done",
    );
    for (environment, works, is_proxied) in [
        ("KUBECONFIG=absent:kubeconfig", true, false),
        ("KUBECONFIG=empty-name", true, false),
        ("KUBECONFIG=kubeconfig HTTPS_PROXY=http://127.0.0.1:3128", true, false),
        ("KUBECONFIG=kubeconfig HTTPS_PROXY=::bad NO_PROXY=*", true, false),
        ("KUBECONFIG=far HTTPS_PROXY=http://127.0.0.1:3128", true, true),
        ("KUBECONFIG=far https_proxy=user:secret@127.0.0.1:3128 NO_PROXY=,example.com", true, true),
        ("KUBECONFIG=far HTTPS_PROXY=http://127.0.0.1:3128 NO_PROXY=192.0.2.0/24,", false, false),
        ("KUBECONFIG=http NO_PROXY=*", true, true),
        ("KUBECONFIG=socks5", true, true),
    ] {
        for (program, args) in [("kubectl", &["get", "--raw", "/version"][..]), (binary(), &["matrix"])] {
            let before = clients.load(Ordering::SeqCst);
            let variables = environment.split(' ').map(|pair| pair.split_once('=').unwrap());
            let output = try_run(stack.site.command(program).args(args).envs(variables));
            let seen = (output.status.success(), clients.load(Ordering::SeqCst) > before);
            assert_eq!(seen, (works, is_proxied), "{environment} {program}: {}", stderr(&output));
        }
    }

    let mut controller = stack.site.command(binary());
    controller.args(["run", "--leader-elect"]).env("KUBECONFIG", "http");
    Controller::from_command(&stack.site, &mut controller, 9430).ready().stop();
}
