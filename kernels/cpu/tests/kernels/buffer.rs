use tapegrad_cpu::Buffer;

#[test]
fn buffers_never_overlap_and_zeroed_ones_are_zero() {
    let (mut live, mut state) = (Vec::<(u8, Buffer)>::new(), 1u64);
    let mut random = |below: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 33) as usize % below
    };
    for round in 0..400 {
        let (len, mark) = (random(300_000) >> random(5), (round % 255 + 1) as u8);
        let mut buffer = Buffer::new(len, round % 2 == 0).unwrap();
        assert!(buffer.as_slice::<u8>().len() == len && buffer.as_slice::<u8>().as_ptr().addr().is_multiple_of(64));
        assert!(round % 2 == 1 || buffer.as_slice::<u8>() == vec![0; len]);
        buffer.as_mut_slice().fill(mark);
        live.push((mark, buffer));
        while live.len() > random(40) {
            let (mark, buffer) = live.swap_remove(random(live.len()));
            assert!(buffer.as_slice::<u8>() == vec![mark; buffer.as_slice::<u8>().len()]);
        }
    }
}
