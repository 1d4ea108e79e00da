use mobigrad::data::{Dataset, Loading, Splits};

use crate::assert_fails;
use crate::files::{folder_of, load, write};

fn load_table(text: impl AsRef<[u8]>) -> mobigrad::Result<Splits> {
    let folder = folder_of(["a.png", "b.png", "more/c.png", "d, e.png"]);
    write(folder.path().join("list.csv"), text);
    load(folder.path().join("list.csv"), &Loading::default())
}

#[test]
fn a_table_is_read_as_people_save_it() {
    let rows = "a.png,cat\nb.png,cat\nmore/c.png,café\n\"d, e.png\",café\n";
    let forms = [
        format!("path,label\n{rows}"),
        rows.to_owned(),
        format!("\u{feff}Filename, Class\n\n{rows},\n").replace('\n', "\r\n"),
        "id;label;path\n1;cat;a.png\n2; cat ;b.png\n3;café;more/c.png\n4;café;d, e.png".to_owned(),
        format!("Pets, 2026\nsorted by kind\n\npath,label\n{rows}"),
        format!("sep=,\npath,label\n{}", rows.replace('/', "\\")),
        "a.png\tcat\nb.png\tcat\nmore/c.png\tcafé\nd, e.png\tcafé".to_owned(),
    ];
    for form in forms {
        let data = load_table(&form).unwrap();
        assert_eq!(data.train.classes(), ["café", "cat"], "{form}");
        assert_eq!([data.train.class_counts(), data.validation.class_counts()], [[1, 1]; 2]);
    }
}

#[test]
fn a_split_column_is_followed() {
    let text =
        "path,label,split\na.png,x,train\nb.png,y,train\nmore/c.png,y,val\n\"d, e.png\",x,Test";
    let data = load_table(text).unwrap();
    assert_eq!((data.validation.labels(), data.test.unwrap().labels()), (&[1][..], &[0][..]));
}

#[test]
fn a_fault_is_named_with_its_line() {
    let cases: [(&[u8], &[&str]); 10] = [
        (b"", &["list.csv", "first line"]),
        (b"path,label\n", &["no images"]),
        (b"path,label\na.png,cat\nb.png,\n", &["line 3", "label is missing"]),
        (b"path,label\r\n\r\na.png,cat\r\nb.png\r\n", &["line 4", "label is missing"]),
        (b"path,label\nd, e.png,cat\n", &["line 2", "3 cells"]),
        (b"path,label\na.png,cat\na.png,dog\n", &["line 3", "\"dog\"", "\"cat\""]),
        (b"path,label,split\na.png,cat,old\n", &["line 2", "\"old\""]),
        (b"path,label\na.png,caf\xe9\n", &["line 2 is not UTF-8"]),
        (b"path,label\nx,cat\ny,dog\n", &["none of its images exists", "its own folder"]),
        (b"path,label\na.png,cat\ngone.png,dog\n", &["gone.png"]),
    ];
    for (text, words) in cases {
        assert_fails(load_table(text), words);
    }
}
