use std::fs;
use std::io::Write;

use csv::{Terminator, WriterBuilder};
use flate2::Compression;
use flate2::write::GzEncoder;
use tapegrad_tensor::rand_core::Rng;
use tapegrad_tensor::{Generator, Result};
use tapegrad_train::data::{Csv, CsvOptions, load_idx};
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
        "\u{feff}name;x;y\r\né;1,5;-2\r\n \r\n\r\nb;1.234,5;0\r\n;;\r\n",
        "Report, final\n\nname,x,y\né,\"1,5\",-2\nb,\"1 234,5\",0\n",
        "Report,,,\n,,,\n\"Name\", \"X\", \"Y\",\né, 1.5, \u{2212}2,\nb,\"1,234.5\",0e0,\n",
        "sep=|\rname|x|y\ré|+1.50|-2\rb|1.2345E+03|.0\r",
        "# From: a, b\n# Rows: 2\nname;x;y\né;1,5;-2\nb;1234,5;0\n",
        "name,x,y\r\r\n\"é\" ,1.5,-2\r\r\nb,1234.5,0\r\r\n",
        "\n\nname,x,y\n\né,1.5,-2\n\nb,1234.5,0\n\n",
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
    for text in
        ["1,2\n3,4\n", "cat,2\ndog,4\n", "NA,2\n3,4\n", "1\n2\n", "1,5;2\n3,5;4\n", "1,2,3\n4,5,6\n", "0,cat\n1,dog\n"]
    {
        let table = Csv::parse(text)?;
        assert_eq!((table.len(), table.header()), (2, None), "{text}");
    }
    Ok(())
}

#[test]
fn a_header_may_count_the_columns() -> Result<()> {
    let long = format!("{}\n{}\n", Vec::from_iter((0..20).map(|at| at.to_string())).join(","), ["7"; 20].join(","));
    for text in ["0,1,2,label\n5,6,7,8\n", "label,1,2\n5,6,7\n", &long] {
        assert_eq!(Csv::parse(text)?.len(), 1, "{text}");
    }
    Ok(())
}

fn all_numbers(table: Result<Csv>) -> Result<Vec<Vec<f32>>> {
    let table = table?;
    let numbers = table.numbers(0..table.width())?.to_vec::<f32>()?;
    Ok(numbers.chunks(table.width()).map(Vec::from).collect())
}

#[test]
fn numbers_are_read_as_numpy_and_pandas_write_them() -> Result<()> {
    let cases: [(&str, &[&[f32]]); 7] = [
        ("2.5e-01 1.0e+00\n7.5e+00 4.0e+00\n", &[&[0.25, 1.0], &[7.5, 4.0]]),
        ("# left right\n  1   20\n300    4\n", &[&[1.0, 20.0], &[300.0, 4.0]]),
        ("# left,right\n1,2\n", &[&[1.0, 2.0]]),
        ("# a remark\n1,2\n", &[&[1.0, 2.0]]),
        ("x\n1.125\n2.375\n", &[&[1.125], &[2.375]]),
        ("x\ty\n1.125\t2.375\n", &[&[1.125, 2.375]]),
        ("Report\n\nx\n1\n2\n\n", &[&[1.0], &[2.0]]),
    ];
    for (text, rows) in cases {
        assert_eq!(all_numbers(Csv::parse(text))?, rows, "{text}");
    }
    Ok(())
}

#[test]
fn text_keeps_its_quotes_and_its_delimiters() -> Result<()> {
    let cases = [
        ("id,text\n1,a|b\n2,c|d\n", "a|b"),
        ("id,text\n1,a;b\n2,c;d\n", "a;b"),
        ("id;text\n1;a, b\n2;c, d\n", "a, b"),
        ("id,text\n1,\"\"\"Yes\"\" or \"\"no\"\"\"\n2,c\n", "\"Yes\" or \"no\""),
        ("id,text\n1,\"\"\"Yes\"\"\"\n2,c\n", "\"Yes\""),
        ("id,text\n1,a 5\" nail\n2,c\n", "a 5\" nail"),
        ("id,text\n1,\"a;\n\nb;\nc;\"\n2,c\n", "a;\n\nb;\nc;"),
    ];
    for (text, cell) in cases {
        let table = Csv::parse(text)?;
        assert_eq!((table.len(), table.text(table.column("text")?)?[0].as_str()), (2, cell), "{text}");
    }
    Ok(())
}

#[test]
fn a_gap_keeps_its_place() -> Result<()> {
    for text in ["x\n1\n\"\"\n3\n", "x\r\n1\r\n\r\n3\r\n", "x\r1\r\r3\r", "x,y\n1,1\n,\n3,3\n"] {
        let table = Csv::parse(text)?;
        let error = table.numbers([0]).unwrap_err();
        assert_eq!(table.len(), 3, "{text}");
        assert!(error.message().contains("line 3") && error.message().contains("`skip_empty_rows`"), "{error}");
        assert_eq!(Csv::parse_with(text, |o| o.missing(-1))?.numbers([0])?.to_vec::<f32>()?, [1.0, -1.0, 3.0]);
        assert_eq!(Csv::parse_with(text, |o| o.skip_empty_rows(true))?.numbers([0])?.to_vec::<f32>()?, [1.0, 3.0]);
    }
    assert_eq!(Csv::parse("x\n1\n\"\"\n")?.len(), 2);
    Ok(())
}

#[test]
fn a_doubt_names_its_line_and_the_option_that_settles_it() -> Result<()> {
    type Settle = fn(CsvOptions) -> CsvOptions;
    let cases: [(&str, usize, &str, Settle, [usize; 2]); 18] = [
        ("x;y\n1.234;2\n", 2, "decimal", |o| o.decimal(','), [1, 2]),
        ("x\n1,5\n2,5\n", 1, "delimiter", |o| o.delimiter(';'), [2, 1]),
        ("10 250 300\n200 100 999\n", 1, "delimiter", |o| o.delimiter(' '), [2, 3]),
        ("1 250\n20 100\n", 1, "delimiter", |o| o.delimiter(','), [2, 1]),
        ("1,a|b\n2,c|d\n", 1, "delimiter", |o| o.delimiter(','), [2, 2]),
        ("0,1\n0.5,1.5\n", 1, "header", |o| o.header(true), [1, 2]),
        ("0\n0.5\n", 1, "header", |o| o.header(false), [2, 1]),
        (",0,1\n0,0.5,1.5\n", 1, "header", |o| o.header(true), [1, 3]),
        ("id,2020\n5,6\n", 1, "header", |o| o.header(true), [1, 2]),
        ("2019,2020,land\n5,6,Peru\n", 1, "header", |o| o.header(true), [1, 3]),
        ("400,410,420\n0.5,0.25,0.75\n", 1, "header", |o| o.header(true), [1, 3]),
        ("cat\ndog\n", 1, "header", |o| o.header(false), [2, 1]),
        ("cat,NA,1x\ndog,2,b\n", 1, "header", |o| o.header(false), [2, 3]),
        ("cat,,\n1,2,3\n", 1, "skip_rows", |o| o.skip_rows(1usize), [1, 3]),
        ("Year,2020\n\nx,y,z\n1,2,3\n", 1, "header", |o| o.skip_rows(1usize), [1, 3]),
        ("x,name\n1,a\n2,\"b\n3,c\n", 3, "quoting", |o| o.quoting(false), [3, 2]),
        ("x,name\n1,\"a\n2,b\n3,\"c\"\n", 2, "quoting", |o| o.quoting(false), [3, 2]),
        ("x,name\n1,\"a\n2,b\n3,c\"\n", 2, "quoting", |o| o.quoting(true), [1, 2]),
    ];
    for (text, line, option, settle, shape) in cases {
        let error = Csv::parse(text).and_then(|table| table.numbers([0])).expect_err(text);
        let names_both =
            [format!("line {line}"), format!("`{option}`")].iter().all(|part| error.message().contains(part));
        assert!(names_both, "{text}: {error}");
        let table = Csv::parse_with(text, settle)?;
        assert_eq!([table.len(), table.width()], shape, "{text}");
    }
    Ok(())
}

#[test]
fn a_flaw_is_named() -> Result<()> {
    let cases = [
        ("x;y\n1,5;2\n2.5;3\n", "line 3"),
        ("x,y\n1,2\n\n3,\n4,5\n", "line 4, column \"y\", is a missing value"),
        ("x,y\n1,2\n3,4\n5,1e99\n", "not a finite number"),
        ("x,y\n1,2\n3,4,5\n6,7\n", "line 3 has 3 cells"),
        ("\n\n", "no rows"),
        ("#DIV/0!,5,7\n1,2,3\n", "\"#DIV/0!\" in line 1, column 1, is not a finite number"),
        ("x,y,z\n1,2\n3,4\n", "line 2, column \"z\", is a missing value"),
        (&",".repeat(1 << 21), "over 1048576 cells"),
    ];
    for (text, cause) in cases {
        let error = all_numbers(Csv::load(file(text))).unwrap_err();
        assert!(error.message().contains(".data: ") && error.message().contains(cause), "{error}");
    }
    assert_eq!(all_numbers(Csv::parse_with("x;y\n1.234;\n", |o| o.decimal(',').missing(-1)))?, [[1234.0, -1.0]]);
    Ok(())
}

#[test]
fn one_stray_quote_never_costs_a_row() {
    let clean = format!("x,name\n{}", "1,a\n2,\"b, c\"\n3,\"\"\n".repeat(3));
    for at in 0..=clean.len() {
        let text = format!("{}\"{}", &clean[..at], &clean[at..]);
        assert!(Csv::parse(&text).map_or(true, |table| table.len() == 9), "{text}");
    }
}

#[test]
fn any_cells_that_the_csv_crate_writes_are_read_back() -> Result<()> {
    let mut generator = Generator::new(0);
    let mut draw = |count: usize| generator.next_u32() as usize % count;
    for round in 0..500 {
        let mut cell = || String::from_iter((0..draw(5)).map(|_| ["a", "é", "\"", ",", ";", " ", "\n", "\r"][draw(8)]));
        let rows: Vec<[String; 2]> = (0..4).map(|row| [cell(), format!("{row}{}", cell())]).collect();
        let terminator = [Terminator::CRLF, Terminator::Any(b'\n')][round % 2];
        let mut writer = WriterBuilder::new().terminator(terminator).from_writer(Vec::new());
        writer.write_record(["left", "right"]).unwrap();
        rows.iter().for_each(|row| writer.write_record(row).unwrap());
        let text = String::from_utf8(writer.into_inner().unwrap()).unwrap();
        let table = Csv::parse_with(&text, |o| o.delimiter(',').header(true).quoting(true))?;
        for column in 0..2 {
            assert_eq!(table.text(column)?, Vec::from_iter(rows.iter().map(|row| row[column].trim())), "{text:?}");
        }
    }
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
