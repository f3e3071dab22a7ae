//! Text and raw tensors, and literals.

use crate::fixture::{EXPECTED, Folder, floats, npy};
use crate::onnx_file::{FLOAT, INT64, UINT8, field, input, model_file, node, untyped_output};

const BOOL: u8 = 9;

/// A folder whose `echo.onnx` gives its input `x` back as `y`.
fn echo(element: u8, shape: &str) -> Folder {
    let folder = Folder::new();
    let graph = [node("Identity", &["x"], "y", &[]), input("x", element, shape), untyped_output("y")];
    folder.write("echo.onnx", &model_file(&graph));
    folder
}

/// What `echo.onnx` writes to a file for these arguments.
fn echoed(folder: &Folder, arguments: &str, file: &str) -> String {
    folder.succeed(&format!("run echo.onnx {arguments} -o {file}"));
    String::from_utf8(folder.read(file)).unwrap()
}

fn little_endian(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

#[test]
fn text_and_raw_files_are_taken_as_people_have_them() {
    let folder = echo(FLOAT, "2x2");
    let utf16: Vec<_> = "\u{feff}1 2\r\n3 4\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let files: [(_, &[u8]); 14] = [
        ("lines.txt", b"1\n2\n3.0\n+4e0\n\n"),
        ("excel.csv", b"\xef\xbb\xbf1,2\r\n3,4\r\n"),
        ("semicolons.csv", b"1.0;2\r3;4\r"),
        ("quoted.csv", b"\"1\",\"2\"\n\"3\",\"4\"\n"),
        ("loop.csv", b"1,2,\n3,4,\n"),
        ("wrapped.txt", b"#VALUES\n1, 2, 3,\n4\n"),
        ("powershell.txt", &utf16),
        ("savetxt.txt", b"# shape: 2 2\n1.0e+00\t2.0e+00\n3.0e+00\t4.0e+00\n"),
        ("list.txt", b"[[1, 2], [3, 4]]"),
        ("colons", b"1: 2: 3: 4"),
        ("execute_network.out", b"StatefulPartitionedCall:0: 1 2 3 4 "),
        ("execute_network.raw", b"473: 1 2 3 4 "),
        ("x.BIN", &little_endian(&[1.0, 2.0, 3.0, 4.0])),
        ("numpy.bin", &folder.read("x.npy")),
    ];
    for (name, contents) in files {
        folder.write(name, contents);
        assert_eq!(echoed(&folder, &format!("-i {name}"), "y.txt"), "y: 1.0 2.0 3.0 4.0 \n", "{name}");
    }
}

#[test]
fn raw_bytes_may_start_like_another_format() {
    let folder = echo(UINT8, "1x16");
    for start in [b"BM", b"PK", b"P6", b"\xff\xd8"] {
        let bytes = [&start[..], &[0xff; 14]].concat();
        folder.write("x.raw", &bytes);
        folder.succeed("run echo.onnx -i x.raw -o y.bin");
        assert_eq!(folder.read("y.bin"), bytes);
    }
}

#[test]
fn open_sizes_are_inferred() {
    let folder = echo(INT64, "batchxtokens");
    folder.write("table.txt", b"1 2 3\n4 5 6\n");
    folder.write("column.txt", b"1.0\n2.0\n");
    folder.write("two.bin", &[7i64, 8].map(i64::to_le_bytes).concat());
    folder.write("text.bin", b"1 2 3 4\n");
    let cases = [
        ("-i text.bin", "1,2,3,4\n"),
        ("-i x=101,2023,-9007199254740993", "101,2023,-9007199254740993\n"),
        ("-i table.txt", "1,2,3\n4,5,6\n"),
        ("-i table.txt --shape 3x2", "1,2\n3,4\n5,6\n"),
        ("-i column.txt", "1,2\n"),
        ("-i two.bin", "7,8\n"),
    ];
    for (arguments, expected) in cases {
        assert_eq!(echoed(&folder, arguments, "y.csv"), expected, "{arguments}");
    }
    assert!(folder.call("run echo.onnx -i two.bin").stderr.contains("to be i64[1, 2]"));
}

#[test]
fn a_literal_gives_way_to_a_file() {
    let folder = echo(FLOAT, "1");
    assert_eq!(echoed(&folder, "-i x=16000", "y.txt"), "y: 16000.0 \n");
    assert_eq!(echoed(&folder, "-i x=-1.5e-7", "y.txt"), "y: -1.5e-7 \n");
    folder.write("16000", b"2");
    assert_eq!(echoed(&folder, "-i x=16000", "y.txt"), "y: 2.0 \n");
    assert_eq!(echoed(&echo(BOOL, "2"), "-i x=true,False", "y.txt"), "y: 1 0 \n");
}

#[test]
fn what_does_not_fit_is_refused_with_the_likely_cause() {
    let folder = echo(UINT8, "2x3");
    let files: [(_, &[u8]); 7] = [
        ("floats.bin", &[0; 24]),
        ("short.bin", &[0; 5]),
        ("huge.bin", &vec![0; 2_000_001]),
        ("huge.txt", &vec![b' '; 2_000_000]),
        ("empty.txt", b"\n"),
        ("header.csv", b"# pixels\nred,green,blue\n1,2,3"),
        ("bytes.dat", &[0; 6]),
    ];
    files.iter().for_each(|(name, contents)| folder.write(name, contents));
    let cases = [
        ("floats.bin", "has 24 bytes, and input \"x\" (u8[2, 3]) takes 6: it probably holds f32"),
        ("short.bin", "cut short"),
        ("huge.bin", "has 2000001 bytes"),
        ("huge.txt", "too large"),
        ("empty.txt", "no values"),
        ("header.csv", "line 2: \"red\" is not a number"),
        ("bytes.dat", ".bin or .raw"),
        ("x=1,2", "has 2 values, and input \"x\" (u8[2, 3]) takes 6"),
        ("x=1,2,3,4,5,256", "256 does not fit in u8"),
        ("x=1,2,3,4,5,0.5", "takes whole numbers, not 0.5"),
        ("x=16k", "no such file, and it is no list of numbers"),
        ("x=", "neither a file nor a list of numbers"),
        ("z=1", "no input \"z\""),
    ];
    for (input, reason) in cases {
        let error = folder.fail(&format!("run echo.onnx -i {input}"));
        assert!(error.contains(reason), "{input}: {error}");
    }
    assert!(echo(FLOAT, "1xheightxwidth").fail("run echo.onnx -i x=1,2").contains("--shape"));
}

#[test]
fn a_table_keeps_its_rows_and_columns_or_is_refused() {
    let cases = [
        ("bx3", "1,2,3,0\n4,5,6,1\n7,8,9,0", "3 rows of 4 columns do not fit"),
        ("2x3", "1,2\n3,4\n5,6", "3 rows of 2 columns do not fit"),
        ("bxn", "1,2,3\n4,5", "row 1 has 3, and row 2 has 2"),
        ("n", "1,,3", "line 1: cell 2 is empty"),
        ("n", "1\t\t3", "line 1: cell 2 is empty"),
        ("n", "1,2\n3,\n", "line 2: cell 2 is empty"),
        ("bxn", ",0,1\n0,0.1,0.2", "line 1: cell 1 is empty"),
        ("bxn", "0,1\n0.1,0.2", "header=False"),
        ("n", "1,2\n#N/A,4", "line 2: \"#N/A\" is not a number"),
        ("n", "#DIV/0!\n1", "is not a number"),
        ("n", "0,5;1,25", "decimals need a point"),
        ("n", "0,5\t1,25", "decimals need a point"),
        ("n", "\"0,5\",\"1,25\"", "is not a number"),
        ("n", "Error: 404\n", "\"Error:\" is not a value"),
        ("n", "0: 0.5\n1: 0.7", "\"0:\" is not a value"),
        ("n", "inf,1e400", "1e400 is too large"),
    ];
    for (shape, text, reason) in cases {
        let folder = echo(FLOAT, shape);
        folder.write("x.csv", text.as_bytes());
        let error = folder.fail("run echo.onnx -i x.csv");
        assert!(error.contains(reason), "{text:?}: {error}");
    }
    for (shape, arguments) in [("1x2x3x1", "-i x.csv"), ("6", "-i x.csv"), ("1x6", "-i x.csv --shape 1x6")] {
        let folder = echo(UINT8, shape);
        folder.write("x.csv", b"1,2,3\n4,5,6\n");
        assert_eq!(echoed(&folder, arguments, "y.txt"), "y: 1 2 3 4 5 6 \n");
    }
}

#[test]
fn each_output_can_have_a_file() {
    let folder = Folder::new();
    // Protobuf merges a second graph into the first.
    let second_output = field(7, &untyped_output("../../up"));
    folder.write("model.onnx", &[folder.read("model.onnx"), second_output].concat());
    folder.succeed("run model.onnx -i x.npy -o out:0=a.bin -o ../../up=b.npy -o all.txt -o ./a=b.txt");
    assert_eq!(folder.read("a.bin"), little_endian(&EXPECTED));
    assert_eq!(floats(&*folder.read("b.npy")), [5.0, -5.0, 11.0, -11.0]);
    assert_eq!(folder.read("all.txt"), b"out:0: 5.0 0.0 11.0 0.0 \n../../up: 5.0 -5.0 11.0 -11.0 \n");
    assert_eq!(folder.read("a=b.txt"), folder.read("all.txt"));

    let before = folder.list(".");
    for (files, reason) in
        [("c.bin", "NAME=FILE"), ("out=c.txt", "no output \"out\""), ("c.txt -o c.txt", "twice")]
    {
        let error = folder.fail(&format!("run model.onnx -i x.npy -o {files}"));
        assert!(error.contains(reason), "{files}: {error}");
    }
    assert_eq!(folder.list("."), before);
    folder.write("x.npy", &npy(&[1, 2], &[0.1f32, 0.0]));
    folder.succeed("run model.onnx -i x.npy -o out:0=c.txt");
    assert_eq!(folder.read("c.txt"), b"out:0: 0.1 0.0 \n");
}
