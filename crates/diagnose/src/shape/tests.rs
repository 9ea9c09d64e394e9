use super::*;

fn samples(steps: impl Iterator<Item = i32>, mut value: impl FnMut(i32) -> i32) -> Vec<Sample> {
    steps.map(|step| Sample { step: step.into(), value: value(step).into() }).collect()
}

fn at(steps: impl Iterator<Item = i32>, value: impl FnMut(i32) -> i32) -> Shape {
    Shape::of(&samples(steps, value), Density::Dense, &Thresholds::default())
}

fn bursts(value: impl FnMut(i32) -> i32) -> Shape {
    Shape::of_bursts(&samples(0..120, value), &Thresholds::default())
}

/// The rate of a rise that goes on to the end, if it is more than a list of floats would give.
fn leak(steps: i32, value: impl FnMut(i32) -> i32) -> Option<i64> {
    at(0..steps, value).growing().filter(|rise| rise.rate > 100.0).map(|rise| rise.rate.round() as i64)
}

#[test]
fn a_steady_leak_has_its_rate_even_in_four_points_or_beside_a_jump() {
    assert_eq!(leak(4, |step| step * 5000), Some(5000));
    assert_eq!(leak(100, |step| step * 5000 + i32::from(step > 40) * 9_000_000), Some(5000));
}

#[test]
fn a_late_leak_has_its_own_rate_and_start() {
    let rise = at(0..200, |step| (step - 150).max(0) * 5000 + step * 1000).growing().unwrap();
    assert!((150.0 - rise.since).abs() < 2.0 && (6000.0 - rise.rate).abs() < 1.0, "{rise:?}");
}

#[test]
fn a_leak_once_an_epoch_is_spread_over_its_steps() {
    assert_eq!(leak(119, |step| step / 30 * 300_000), Some(10_000));
}

#[test]
fn samples_that_get_rarer_do_not_look_like_jumps() {
    let rise = at((0..14).map(|power| 1 << power), |step| step * 5000).growing().unwrap();
    assert_eq!((rise.rate.round() as i64, rise.moves), (5000, 13));
}

#[test]
fn a_leak_shows_through_a_saw_tooth_that_dwarfs_it() {
    let rate = leak(400, |step| step % 20 * 1_000_000 + step * 5000).unwrap();
    assert!((4500..5500).contains(&rate), "{rate}");
}

#[test]
fn teeth_jumps_and_noise_are_no_leak() {
    assert_eq!(leak(150, |step| step % 30 * 200_000 + step), None);
    assert!(matches!(at(0..59, |step| step % 30 * 200_000), Shape::Periodic { .. }));
    assert_eq!(leak(160, |step| i32::from(step > 40) * 40_000_000 + i32::from(step > 80) * 3_000_000 + step), None);
    let is_taken_for_a_leak = |&seed: &u64| {
        let mut random = fastrand::Rng::with_seed(seed);
        leak(120, |_| (random.f64() * 2e7) as i32).is_some()
    };
    let fooled: Vec<u64> = (0..500).filter(is_taken_for_a_leak).collect();
    assert_eq!(fooled, [0; 0]);
}

#[test]
fn a_slow_leak_shows_after_a_steep_warm_up() {
    assert_eq!(leak(80, |step| step.min(5) * 4_500_000 + step * 20_000), Some(20_000));
    assert!(matches!(at(0..80, |step| step.min(5) * 4_500_000), Shape::Levelled(_)));
}

#[test]
fn a_buffer_that_fills_has_levelled_and_a_pause_near_the_end_has_not() {
    assert!(matches!(at(0..240, |step| step.min(100) * 450_000), Shape::Levelled(rise) if rise.until as i32 == 100));
    assert_eq!(leak(200, |step| step.min(170) * 5000 + step), Some(5001));
}

#[test]
fn a_few_late_stairs_that_outgrow_the_first_rise_are_growth() {
    // An allocator that reads ahead, in MiB. Its second and third large stairs fell between two readings.
    let steps = [
        2, 10, 20, 30, 35, 38, 41, 44, 47, 50, 54, 58, 62, 66, 76, 87, 93, 99, 106, 113, 121, 138, 147, 157, 167, 178,
        190,
    ];
    let sizes = [
        0, 0, 0, 0, 0, 4, 31, 31, 35, 35, 35, 40, 121, 121, 121, 121, 121, 125, 153, 153, 185, 185, 216, 216, 236, 265,
        265,
    ];
    let sample = |(step, size): (i32, i32)| Sample { step: step.into(), value: size.into() };
    let samples: Vec<Sample> = steps.into_iter().zip(sizes).map(sample).collect();
    let shape = Shape::of(&samples, Density::Dense, &Thresholds::default());
    assert!(shape.growing().is_some_and(|rise| rise.growth > 100.0), "{shape:?}");
}

#[test]
fn a_second_and_larger_rise_is_the_one_that_has_levelled() {
    let shape = at(0..400, |step| (step.min(10) * 3 + step.clamp(250, 290) - 250) * 450_000);
    assert!(matches!(shape, Shape::Levelled(rise) if rise.until as i32 == 290), "{shape:?}");
}

#[test]
fn bursts_are_one_rise_until_they_have_stopped_for_long() {
    let again = |from, to| bursts(|step| (step.min(30) + step.clamp(from, to) - from) * 1000);
    assert_eq!(again(114, 119).growing().map(|rise| rise.growth), Some(35_000.0));
    assert_eq!(again(80, 100).growing().map(|rise| rise.growth), Some(50_000.0));
    assert!(matches!(again(60, 70), Shape::Levelled(rise) if rise.growth as i32 == 40_000));
    let slower = bursts(|step| step.min(10) * 6000 + (step - 70).max(0) * 1000);
    assert_eq!(slower.growing().map(|rise| rise.growth), Some(109_000.0));
}

#[test]
fn a_warm_up_is_no_burst_of_what_follows_it() {
    let warm_up = |step: i32| step.min(10) * 1_000_000;
    assert!(matches!(bursts(|step| warm_up(step) + step * 1000), Shape::Levelled(_)));
    assert!(matches!(bursts(|step| warm_up(step) + (step - 90).max(0) / 8 * 500_000), Shape::Levelled(_)));
    let steep = bursts(|step| warm_up(step) + (step - 110).max(0) * 9_000_000);
    assert_eq!(steep.growing().map(|rise| rise.rate.round()), Some(9e6));
}
