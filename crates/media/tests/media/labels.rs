//! Files of class names.

use inferrite_media::labels::{Error, Labels};

/// The same two classes, in every form.
pub const FORMS: &[&str] = &[
    "tench\ncafé, bar\n\n",
    "\u{feff}tench\r\ncafé, bar",
    "tench\rcafé, bar\r",
    "0  tench\n\n1  café, bar",
    "2:café, bar\n1:tench",
    "id,name\n0,tench\n1,\"café, bar\"",
    "\"id\";\"name\"\n\"0\";\"tench\"\n;\n\"1\";\"café, bar\"",
    "name,id\n\"café, bar\",1\ntench,0",
    "names:\n  0: tench\n  1: café, bar",
    "n01440764 tench\nn01443537\tcafé, bar",
    "__background__\ntench\ncafé, bar",
    "{0: 'tench',\n 1: \"café, bar\"}",
    r#"["tench", "café, bar"]"#,
    r#"{"0": ["n01440764", "tench"], "1": ["n01443537", "café, bar"]}"#,
    r#"{"model_type": "vit", "id2label": {"1": "café, bar", "0": "tench"}}"#,
    "{0: tench,\n 1: café, bar}",
    "{0: 'tench', 1: 'caf\\xe9, bar',}",
    "['tench', 'café, bar']",
    "0,tench\n1,café, bar",
    "id,name\n0,tench\n1,café, bar",
    "index,mid,display_name\n0,/m/09x0r,tench\n1,/t/dd00001,\"café, bar\"\n",
    "index, mid, display_name\n0, /m/09x0r, tench\n1, /m/02, \"café, bar\"\n",
    "\u{feff}sep=;\r\nClasses;;;\r\nIndex;MID;Display Name;\r\n1;/m/02;café, bar;\r\n;;;\r\n0;/m/01;tench;\r\n",
    "name\tdisplay_name\tid\nt\ttench\t1\nc\tcafé, bar\t2",
    ",label,name\n0,1,\"café, bar\"\n1,0,tench",
    "name,r,g,b\ntench,0,0,255\n\"café, bar\",255,0,0",
    "LabelName,DisplayName\n/m/01,tench\n/m/02,\"café, bar\"",
    "Nr;Kennung;Klasse\n0;/m/01;tench\n1;/m/02;café, bar",
    "0,/m/01,tench\n1,/m/02,\"café, bar\"",
    "/m/01,tench\n/m/02,\"café, bar\"",
    "item { id: 1 name: 'tench' }\nitem: { name: \"caf\\303\\251, bar\", id: 2 }",
    "# item { id: 9 }\nitem {\n name: \"/m/01\"\n id: 1 # }\n display_name: \"tench\"\n keypoints { id: 0 label: '}' }\n}\n\
     item { display_name: 'café, bar' id: 2 frequency: RARE ancestor_ids: [1, 3] }",
    "# COCO\npath: ../coco # root\nnames:\n  0: tench # fish\n  1: 'café, bar'\ndownload: |\n  names: x\n  0: y\n",
    "train: a\nnc: 2\nnames: [tench,\n  \"café, bar\"]\n",
    "---\nnames:\n- tench\n- café, bar\nkpt_names:\n  0: [nose]\n",
    "names:\n0: tench\n1: café, bar",
    "- tench\n- café, bar",
    "labels = {0: 'tench',\n 1: 'café, bar'}\n",
    "# Fish\n\nNAMES: list[str] = [  # all\n 'tench',\n 'café, bar',\n]",
    "CLASSES=('tench', 'café, bar')",
    "id,name\n0,'tench'\n1,'café, bar'",
    "'id','name'\n'1','café, bar'\n'0','tench'",
    "id,name\n0,n01440764 tench\n1,\"n01443537 café, bar\"",
    "1 - café, bar\n0 - tench",
    "café, bar - 1\ntench - 0",
    "n01443537 2 café, bar\nn01440764 1 tench",
];

fn names(file: impl AsRef<[u8]>, classes: usize) -> Result<String, Error> {
    let labels = Labels::parse(file.as_ref())?;
    let names = labels.for_classes(classes)?;
    Ok((0..classes).map(|class| *names.get(&class).unwrap_or(&"-")).collect::<Vec<_>>().join("|"))
}

#[test]
fn every_usual_form_gives_the_same_names() -> Result<(), Error> {
    for file in FORMS {
        assert_eq!(
            names(file, 2).map_err(|error| error.to_string()).as_deref(),
            Ok("tench|café, bar"),
            "{file}"
        );
    }
    let utf16: Vec<_> = "\u{feff}é\r\nb".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(names(utf16, 2)?, "é|b");
    assert!(names(b"\xe9\nb", 2).unwrap_err().to_string().contains("UTF-8"));
    Ok(())
}

#[test]
fn names_stay_with_their_classes() -> Result<(), Error> {
    assert_eq!(names("0\n1\n2", 3)?, "0|1|2");
    assert_eq!(names("20 km/h\n30 km/h", 2)?, "20 km/h|30 km/h");
    assert_eq!(names("level 1\nlevel 0", 2)?, "level 1|level 0");
    assert_eq!(names("a\n\nc", 3)?, "a||c");
    assert_eq!(names("0 a\n2 c", 4)?, "a|-|c|-");
    assert_eq!(names("1 a\n2 b", 3)?, "background|a|b");
    assert!(names("a\n".repeat(1000), 1001)?.starts_with("background|a|"));
    for (file, classes) in [("a\nb", 3), ("a\nb\nc", 2), ("0 a\n5 b", 3), ("", 1), (r#"{"a": 1}"#, 1)] {
        assert!(names(file, classes).is_err(), "{file}");
    }
    Ok(())
}

#[test]
fn class_numbers_are_found_without_a_known_heading() -> Result<(), Error> {
    let files = [
        "name,target\nbird,2\ncat,0\ndog,1",
        "label,encoded\nbird,3\ncat,1\ndog,2",
        "class,count,code,copy\nbird,0,2,2\ncat,1,0,0\ndog,7,1,1",
        "name,rank,index\nbird,1,2\ncat,2,0\ndog,3,1",
        "name,count\ncat,3\ndog,1\nbird,1",
        "bird,/m/0a,2\ncat,/m/0b,0\ndog,/m/0c,1",
        "bird 2\ncat 0\ndog 1",
    ];
    for file in files {
        assert_eq!(names(file, 3)?, "cat|dog|bird", "{file}");
    }
    Ok(())
}

#[test]
fn rows_after_those_that_tell_the_delimiter_are_read() -> Result<(), Error> {
    let rows = String::from_iter((0..100).rev().map(|class| format!("a, b\tc{class};{class}\n")));
    let labels = Labels::parse(format!("name;target\n{rows}").as_bytes())?;
    assert_eq!((labels.len(), labels.get(0)), (100, Some("a, b\tc0")));
    Ok(())
}

#[test]
fn names_that_look_like_syntax_stay_names() -> Result<(), Error> {
    let cases = [
        ("tench, Tinca tinca\ngoldfish, Carassius auratus", "tench, Tinca tinca|goldfish, Carassius auratus"),
        ("0,tench, Tinca tinca\n1,goldfish, Carassius", "tench, Tinca tinca|goldfish, Carassius"),
        ("index, forefinger\nthumb", "index, forefinger|thumb"),
        ("0,label\n1,name", "label|name"),
        ("[UNK]\n[PAD]", "[UNK]|[PAD]"),
        ("[0] a\n[1] b", "[0] a|[1] b"),
        ("a = [b]\nc", "a = [b]|c"),
        ("0 -\n1 -1", "-|-1"),
        ("Apollo 1\nVoyager 2", "Apollo 1|Voyager 2"),
        ("id,name\n0,\",\"\n1,\"\"\"\"", ",|\""),
        ("id,name\n0,n01440764\n1,n01443537", "n01440764|n01443537"),
        ("item\nbox", "item|box"),
        ("train: 0\nbus: 1", "train|bus"),
        ("names: [no, 1]", "no|1"),
        ("names: {0: 007, 1: null}", "007|null"),
        ("index,name\n0,20\n1,30", "20|30"),
        (r#"{0: "it's", 1: 'a\\b \'"'}"#, r#"it's|a\b '""#),
    ];
    for (file, expected) in cases {
        assert_eq!(names(file, 2)?, expected);
    }
    Ok(())
}

#[test]
fn the_numbers_of_a_file_are_kept() -> Result<(), Error> {
    let map = Labels::parse(b"item { id: 1 name: 'a' } item { id: 3 name: 'c' }")?;
    assert!(map.is_numbered() && map.len() == 2 && map.get(3) == Some("c"));
    assert_eq!(serde_json::json!(map), serde_json::json!([null, "a", null, "c"]));
    let list = Labels::parse(b"a\nc")?;
    assert!(!list.is_numbered() && list.iter().eq([(0, "a"), (1, "c")]));
    Ok(())
}

#[test]
fn a_faulty_file_is_refused_with_the_reason() {
    let doubling = |level: usize| format!("a{}: &a{0} [*a{level}, *a{level}]\n", level + 1);
    let aliases = format!("a0: &a0 x\n{}names: *a64", String::from_iter((0..64).map(doubling)));
    let cases = [
        ("index,english,latin\n0,tench,Tinca\n1,carp,Cyprinus", r#"columns ["english", "latin"]"#),
        ("index,mid,display_name\n0,/m/01,a\n1,/m/0", "line 3: it ends before"),
        ("index,mid,display_name\n0,/m/01,\"a\n1,/m/02,b", "line 2: the name has no closing quote"),
        ("index,mid,display_name\n0,/m/01,a\n1,/m/02,\"b, c", "line 3: the name has no closing quote"),
        ("index\tname\n0\ta\n1\t\"b\n", "line 3: the name has no closing quote"),
        ("index, name\n0, a\n1, \"b, c", "line 3: the name has no closing quote"),
        ("index,name,note\n0,a,\"x\n1,b,y", "line 2: a cell has no closing quote"),
        ("0,\"a\"\n1,\"b, c", "the last name has no closing quote"),
        ("index,mid\n0,/m/09x0r\n1,/m/02", "no column of names"),
        ("name,rank,target\na,0,1\nb,1,0", r#"columns ["rank", "target"] has the class numbers"#),
        (",name,target\n0,a,1\n1,b,0", "has the class numbers"),
        ("names = ('a',\n'b',", "cut short"),
        ("index,mid,display_name\n", "it has no labels"),
        ("// exported\n[\"a\", \"b\"]", "line 1 column 1"),
        ("index,name\n0,a\n0,b", "line 3: class 0 is listed twice"),
        ("index,name\n0,a\nx,b", "line 3: \"x\" is no class number"),
        ("name,index\na,0\nb, c,1", "line 3: it has more columns"),
        ("item { id: 1 name: 'a' }\nitem { id: 2", "item 2: it has no closing brace"),
        ("item { name: 'a' }", "item 1: it has no id"),
        ("item { id: 99999999 name: 'a' }", "1000000 or more"),
        ("[\"a\",\n\"b\",\n\"c", "cut short"),
        ("{0: 'a',\n1: 'b',\n", "cut short"),
        ("train: images\nval: more", "no key `names`"),
        ("nc: 3\nnames: [a, b]", "`nc` is 3, but there are 2 names"),
        ("names: [a, b", "cannot read it as YAML"),
        (&format!("names:\n{}x", "- ".repeat(10_000)), "more than 32 deep"),
        (&aliases, "expected a list of names"),
        (&"[".repeat(10_000), "cut short"),
        (&"a".repeat(9 << 20), "larger than 8 MiB"),
        (&"\n".repeat(1_000_001), "more than 1000000 lines"),
    ];
    for (file, expected) in cases {
        let message = Labels::parse(file.as_bytes()).unwrap_err().to_string();
        assert!(message.contains(expected), "{expected}: {message}");
    }
}
