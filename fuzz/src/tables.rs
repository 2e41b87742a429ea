//! The files of `tapegrad::data`.

use std::path::Path;

use tapegrad::Result;
use tapegrad::data::Csv;

use crate::touch;

pub(crate) fn idx_seeds(_: &Path) -> Result<Vec<Vec<u8>>> {
    let gzipped = b"\x1f\x8b\x08\0\0\0\0\0\x02\x03\x63\x60\xe0\x60\x64\x60\x60\x60\x64\x07\0\x8e\x2d\xc5\x99\x09\0\0\0";
    Ok(vec![b"\0\0\x0b\x02\0\0\0\x01\0\0\0\x02\x01\x00\xff\xfe".into(), gzipped.into()])
}

pub(crate) fn load_idx(path: &Path) -> Result<()> {
    tapegrad::data::load_idx(path).map(|tensor| touch(&tensor))
}

pub(crate) fn csv_seeds(_: &Path) -> Result<Vec<Vec<u8>>> {
    let texts = [
        "name,x,y\né,1.5,-2\nb,1234.5,0\n",
        "\u{feff}name;x;y\r\né;1,5;\u{2212}2\r\n;;\r\n\r\nb;1.234,5;NA",
        "Report,,,\n\n\"Name\", \"X\", \"Y\",\n\"a\nb\",\"1 234,5\",0e0,\n",
        "# id x y\n1 5.0e-01  2\n2 1.5 -3\n",
        "sep=|\rtext|x\r\"\"\"Hi\"\"\" |1\r|\rb|2\r",
    ];
    let utf16 = "\u{feff}x\ty\n1\t2\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    Ok(texts.into_iter().map(Vec::from).chain([utf16]).collect())
}

pub(crate) fn load_csv(path: &Path) -> Result<()> {
    let table = Csv::load_with(path, |o| o.missing(0))?;
    let len = table.len();
    let width = table.width();
    assert!(width > 0 && table.header().is_none_or(|names| (1..=width).contains(&names.len())));
    assert_eq!(table.text(0)?.len(), len);
    let numbers = table.numbers(1..width)?;
    assert_eq!(numbers.shape(), [len, width - 1]);
    assert!(numbers.to_vec::<f32>()?.iter().all(|number| number.is_finite()));
    Ok(())
}
