//! `hf:` paths, against a hub on this machine.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use crate::fixture::{EXPECTED, Folder, field, floats, integer, model, weights};

#[test]
fn a_model_comes_with_its_external_data_and_is_kept() {
    let location = field(13, &[field(1, b"location"), field(2, b"weights.bin")].concat());
    let files =
        [("model.onnx", model("Relu", &[location, integer(14, 1)].concat())), ("weights.bin", weights())];
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for (name, contents) in files {
            let (mut stream, _) = listener.accept().unwrap();
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            assert_eq!(request[0], format!("GET /me/repo/resolve/main/onnx/{name} HTTP/1.1"));
            write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", contents.len()).unwrap();
            stream.write_all(&contents).unwrap();
        }
    });

    // The second time, the hub is gone.
    let folder = Folder::new();
    for output in ["first.npy", "second.npy"] {
        let mut command = folder.command(&format!("run hf:me/repo/onnx/model.onnx -i x.npy -o {output}"));
        assert!(command.env("HF_ENDPOINT", &endpoint).env_remove("HF_TOKEN").status().unwrap().success());
        assert_eq!(floats(&*folder.read(output)), EXPECTED);
    }
}
