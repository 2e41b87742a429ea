use std::fs;
use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use tapegrad_tensor::Result;
use tapegrad_train::data::{Csv, load_idx};
use tempfile::NamedTempFile;

fn file(bytes: impl AsRef<[u8]>) -> NamedTempFile {
    let file = NamedTempFile::with_suffix(".data").unwrap();
    fs::write(&file, bytes).unwrap();
    file
}

fn gzipped(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_table_reads_the_same_however_it_was_saved() -> Result<()> {
    let clean = "name,x,y\né,1.5,-2\nb,1234.5,0\n";
    let utf16 = format!("\u{feff}{}", clean.replace(',', "\t")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        clean,
        "\u{feff}name;x;y\r\né;1,5;-2\r\n;;\r\n\r\nb;1.234,5;0",
        "Report, final\n\nname,x,y\né,\"1,5\",-2\nb,\"1 234,5\",0\n",
        "Report,,,\n,,,\n\"Name\", \"X\", \"Y\",\né, 1.5, \u{2212}2,\nb,\"1,234.5\",0e0,\n",
        "sep=|\rname|x|y\ré|+1.50|-2\rb|1.2345E+03|.0\r",
    ];
    for bytes in texts.map(Vec::from).into_iter().chain([utf16, gzipped(clean.as_bytes())]) {
        let table = Csv::load(file(&bytes))?;
        let numbers = table.numbers([table.column("x")?, table.column("y")?])?.to_vec::<f32>()?;
        assert_eq!((numbers, table.text(0)?), (vec![1.5, -2.0, 1234.5, 0.0], vec!["é".into(), "b".into()]));
    }
    Ok(())
}

#[test]
fn a_first_row_of_data_is_not_taken_for_a_header() -> Result<()> {
    for text in ["1,2\n3,4\n", "cat,2\ndog,4\n", "NA,2\n3,4\n", "1\n2\n", "1,5;2\n3,5;4\n"] {
        let table = Csv::parse(text)?;
        assert_eq!((table.len(), table.header()), (2, None), "{text}");
    }
    Ok(())
}

#[test]
fn a_header_may_have_numbers() -> Result<()> {
    for text in ["0,1,2,label\n5,6,7,8\n", "label,1,2\n5,6,7\n", "id,2020\n5,6\n"] {
        assert_eq!(Csv::parse(text)?.len(), 1, "{text}");
    }
    Ok(())
}

#[test]
fn what_cannot_be_read_with_certainty_is_named() -> Result<()> {
    let cases = [
        ("x;y\n1.234;2\n", "\"1.234\" in line 2, column \"x\", may have decimals or thousands"),
        ("x;y\n1,5;2\n2.5;3\n", "line 3"),
        ("x\n1,5\n2,5\n", "set `delimiter`"),
        ("x,y\n1,2\n\n3,\n4,5\n", "line 4, column \"y\", is a missing value"),
        ("x,y\n1,2\n3,4\n5,1e99\n", "not a finite number"),
        ("x,y\n1,2\n3,4,5\n6,7\n", "line 3 has 3 cells"),
        ("\n\n", "no rows"),
        ("#DIV/0!,5,7\n1,2,3\n", "line 1 may be a header, or data in which \"#DIV/0!\" is not"),
        ("x,y,z\n1,2\n3,4\n", "line 2, column \"z\", is a missing value"),
        (&",".repeat(1 << 21), "over 1048576 cells"),
    ];
    for (text, cause) in cases {
        let error = Csv::load(file(text)).and_then(|table| table.numbers(0..table.width())).unwrap_err();
        assert!(error.message().contains(".data: ") && error.message().contains(cause), "{error}");
    }
    let table = Csv::load_with(file("x;y\n1.234;\n"), |o| o.decimal(',').missing(-1))?;
    assert_eq!(table.numbers(0..2)?.to_vec::<f32>()?, [1234.0, -1.0]);
    Ok(())
}

#[test]
fn idx_files_load_gzipped_or_not_and_damage_is_named() -> Result<()> {
    let bytes = b"\0\0\x0b\x02\0\0\0\x01\0\0\0\x02\x01\x00\xff\xfe";
    for bytes in [bytes.to_vec(), gzipped(bytes)] {
        let tensor = load_idx(file(&bytes))?;
        assert_eq!((tensor.shape(), tensor.to_vec::<i16>()?), (&[1, 2][..], vec![256, -2]));
        for len in 0..bytes.len() {
            assert!(load_idx(file(&bytes[..len])).unwrap_err().message().contains(".data: "));
        }
    }
    assert!(
        load_idx(file(b"\0\0\x08\x02\xff\xff\xff\xff\xff\xff\xff\xff")).unwrap_err().message().contains("cut short")
    );
    let bomb = gzipped(&vec![0; 1 << 20]).repeat(70);
    assert!(load_idx(file(bomb)).unwrap_err().message().contains("over 20 times its size"));
    Ok(())
}
