use std::fs;
use std::io::Write;

use flate2::write::ZlibEncoder;
use flate2::{Compression, Crc};
use tapegrad_tensor::{Generator, Result, Tensor};
use tapegrad_train::data::{Dataset, ImageFolder, load_image, load_image_with, save_image};

#[test]
fn a_folder_copes_with_stray_files_and_any_kind_of_picture() -> Result<()> {
    let root = tempfile::tempdir()?;
    let path = |name: &str| root.path().join(name);
    for folder in ["cat/nested", "dog", ".hidden"] {
        fs::create_dir_all(path(folder))?;
    }
    for stray in ["notes.txt", "cat/Thumbs.db", "cat/._grey.png", "cat/folder.ico", ".hidden/a.png"] {
        fs::write(path(stray), "stray")?;
    }
    save_image(path("cat/nested/grey.PNG"), &Tensor::new([[-1.0f32, 2.0]])?)?;
    save_image(path("dog/clear.png"), &Tensor::new([[[255u8, 0]], [[0, 0]], [[0, 0]], [[255, 0]]])?)?;
    save_image(path("dog/photo.JPG"), &Tensor::ones([3, 1, 2])?)?;
    fs::write(path("dog/torn.png"), &fs::read(path("dog/clear.png"))?[..40])?;

    let folder = ImageFolder::new(&root)?;
    assert_eq!((folder.classes(), folder.len()), (&["cat", "dog"].map(String::from)[..], 4));
    let expected = [([0.0, 1.0, 0.0, 1.0, 0.0, 1.0], 0), ([1.0, 1.0, 0.0, 1.0, 0.0, 1.0], 1), ([1.0; 6], 1)];
    for (index, (pixels, label)) in expected.into_iter().enumerate() {
        let sample = folder.get(index, &Generator::new(0))?;
        assert_eq!((sample.0.shape(), sample.0.to_vec::<f32>()?, sample.1), (&[3, 1, 2][..], pixels.to_vec(), label));
    }
    assert!(folder.get(3, &Generator::new(0)).unwrap_err().message().contains("torn.png: it is damaged"));
    assert_eq!(
        folder.skipped(),
        [".hidden", "cat/._grey.png", "cat/Thumbs.db", "cat/folder.ico", "notes.txt"].map(path)
    );
    assert!(ImageFolder::new(path("dog")).unwrap_err().message().contains("no subfolder with pictures"));
    Ok(())
}

#[test]
fn a_folder_loses_no_class_and_no_picture_in_silence() -> Result<()> {
    let root = tempfile::tempdir()?;
    let path = |name: &str| root.path().join(name);
    let complaint = || ImageFolder::new(&root).unwrap_err().message().to_string();
    for class in ["ant", "bee", "cat"] {
        fs::create_dir(path(class))?;
    }
    save_image(path("ant/a.jpg"), &Tensor::ones([2, 2])?)?;
    for name in ["cat/no_extension", "cat/photo.jfif", "cat/photo.jpg_large"] {
        fs::copy(path("ant/a.jpg"), path(name))?;
    }
    assert!(complaint().contains("\"bee\" has no") && complaint().contains("`allow_empty`"));
    let folder = ImageFolder::new_with(&root, |o| o.allow_empty(true))?;
    assert_eq!(Vec::from_iter(folder.samples().iter().map(|sample| sample.1)), [0, 2, 2, 2]);
    assert_eq!(folder.get(1, &Generator::new(0))?.0.shape(), [3, 2, 2]);

    fs::copy(path("ant/a.jpg"), path("bee/b.jpg"))?;
    for (name, start) in [("bee/c.HEIC", "...."), ("bee/c.gif", "GIF89a"), ("bee/download", "GIF89a")] {
        fs::write(path(name), start)?;
        assert!(complaint().contains(&name[4..]) && complaint().contains("`skip_unsupported`"));
        assert_eq!(ImageFolder::new_with(&root, |o| o.skip_unsupported(true))?.skipped(), [path(name)]);
        fs::remove_file(path(name))?;
    }
    Ok(())
}

#[cfg(unix)]
#[test]
fn links_are_followed_and_broken_ones_are_named() -> Result<()> {
    use std::os::unix::fs::symlink;

    let root = tempfile::tempdir()?;
    let path = |name: &str| root.path().join(name);
    fs::create_dir(path("ant"))?;
    save_image(path("ant/a.png"), &Tensor::ones([2, 2])?)?;
    symlink("a.png", path("ant/b.png"))?;
    symlink("ant", path("bee"))?;
    assert_eq!(ImageFolder::new(&root)?.len(), 4);
    for (link, target) in [("cat", "gone"), ("ant/c.png", "gone.png"), ("ant/circle", ".")] {
        symlink(target, path(link))?;
        assert!(ImageFolder::new(&root).unwrap_err().message().contains(link));
        fs::remove_file(path(link))?;
    }
    Ok(())
}

/// A black PNG of one bit a pixel with a palette, as masks are saved. It holds only `rows` of its rows.
fn mask(width: u32, height: u32, rows: usize) -> Result<Vec<u8>> {
    let chunk = |kind: &[u8], data: &[u8]| {
        let mut crc = Crc::new();
        crc.update(kind);
        crc.update(data);
        [&(data.len() as u32).to_be_bytes(), kind, data, &crc.sum().to_be_bytes()].concat()
    };
    let mut pixels = ZlibEncoder::new(Vec::new(), Compression::default());
    pixels.write_all(&vec![0; (1 + width.div_ceil(8) as usize) * rows])?;
    let header = chunk(b"IHDR", &[&width.to_be_bytes()[..], &height.to_be_bytes(), &[1, 3, 0, 0, 0]].concat());
    let body = [chunk(b"PLTE", &[0; 6]), chunk(b"IDAT", &pixels.finish()?), chunk(b"IEND", &[])].concat();
    Ok([&b"\x89PNG\r\n\x1a\n"[..], &header, &body].concat())
}

#[test]
fn a_large_mask_loads_and_the_limit_is_an_option() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("mask.png");
    fs::write(&path, mask(6000, 4000, 4000)?)?;
    assert_eq!(load_image(&path)?.shape(), [3, 4000, 6000]);

    fs::write(&path, mask(20_000, 20_000, 1)?)?;
    assert!(load_image(&path).unwrap_err().message().contains("`max_pixels` from 67108864 to 400000000"));
    fs::write(&path, mask(8, 4, 4)?)?;
    assert!(load_image_with(&path, |o| o.max_pixels(31usize)).is_err());
    assert_eq!(load_image_with(&path, |o| o.max_pixels(32usize))?.shape(), [3, 4, 8]);
    Ok(())
}

#[test]
fn a_cut_photograph_and_a_bomb_are_refused() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("photo.jpg");
    save_image(&path, &Tensor::arange(3 * 32 * 32)?.sin()?.reshape([3, 32, 32])?)?;
    let mut bytes = fs::read(&path)?;
    // This segment holds the end of a thumbnail.
    bytes.splice(2..2, *b"\xff\xe2\0\x04\xff\xd9");
    let load = |bytes: &[u8]| fs::write(&path, bytes).map_err(Into::into).and_then(|()| load_image(&path));
    assert_eq!(load(&[&bytes[..], b"trailer"].concat())?.shape(), [3, 32, 32]);
    assert!(load(&bytes[..bytes.len() - 100]).unwrap_err().message().contains("photo.jpg: it is cut short"));
    let frame = bytes.windows(2).position(|pair| pair == [0xff, 0xc0]).unwrap();
    bytes[frame + 5..][..4].copy_from_slice(&[0x1f, 0, 0x1f, 0]);
    assert!(load(&bytes).unwrap_err().message().contains("cannot hold 7936 by 7936 pixels"));
    Ok(())
}

#[test]
fn a_batch_is_saved_as_a_grid() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("grid.png");
    save_image(&path, &Tensor::ones([9, 1, 2, 3])?)?;
    let grid = load_image(&path)?;
    assert_eq!((grid.shape(), grid.sum(..)?.item::<f32>()?), (&[3, 8, 40][..], 162.0));
    assert!(save_image(&path, &Tensor::ones([2, 2, 2])?).unwrap_err().message().contains("[2, 2, 2]"));
    Ok(())
}
