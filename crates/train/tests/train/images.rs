use std::fs;

use tapegrad_tensor::{Generator, Result, Tensor};
use tapegrad_train::data::{Dataset, ImageFolder, load_image, save_image};

#[test]
fn a_folder_copes_with_stray_files_and_any_kind_of_picture() -> Result<()> {
    let root = tempfile::tempdir()?;
    let path = |name: &str| root.path().join(name);
    for folder in ["cat/nested", "dog", "empty", ".hidden"] {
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
    assert!(ImageFolder::new(path("empty")).is_err());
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
    assert!(load(&bytes).unwrap_err().message().contains("over 200 times"));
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
