//! When a loop's growth is worth an investigation, and whether one can be afforded.

use crate::climbs::Climbing;

/// Less growth than this between two investigations is left alone.
pub(crate) const LEAST_GROWTH: i64 = 48 << 10;
/// About what the smallest graph that is chained from step to step costs.
pub(crate) const LEAST_PER_STEP: i64 = 400;
/// Resident memory wanders, so it must grow by far more than live bytes to count.
const LEAST_RESIDENT_GROWTH: i64 = 6 << 20;
pub(crate) const LEAST_RESIDENT_PER_STEP: i64 = 128 << 10;
const LEAST_RESOURCES: i64 = 8;
/// The first steps allocate gradients, optimizer state and caches.
const WARM_UP: u64 = 2;
/// Growth this fast is investigated again after a single step, since the run may not last.
const FAST: i64 = 1 << 20;
/// Growth under this rate hovers about the least that counts, and so seems to stop and start again.
const SLOW_PER_STEP: i64 = 4 * LEAST_PER_STEP;
/// Meters are read at each of this many steps after an investigation, and then at gaps of this part of the steps since.
const READINGS: u64 = 32;

/// A quantity that may be leaking.
#[derive(Clone, Copy, Debug, Default)]
struct Level {
    /// Its value at the last investigation, and the step of that investigation.
    mark: Option<(i64, u64)>,
    rose: bool,
}

impl Level {
    fn update(&mut self, step: u64, value: i64, least: i64, least_per_step: i64) {
        let (marked, at) = *self.mark.get_or_insert((value, step));
        let growth = value - marked;
        self.rose = growth >= least && growth >= least_per_step * (step - at) as i64;
        // A slow drift must not hide a leak that starts late.
        if growth >= least && !self.rose {
            self.mark = Some((value, step));
        }
    }
}

/// Watches the floors of one loop.
#[derive(Clone, Debug, Default)]
pub struct Schedule {
    step: u64,
    floor: Level,
    resident: Level,
    resources: Level,
    latest: [i64; 3],
    climbing: Climbing,
    next_reading: u64,
    /// The investigations since growth was last new.
    in_a_row: u32,
    first_floor: i64,
    last_investigated: u64,
    /// The steps between the last two investigations.
    last_gap: u64,
    /// Whether slow growth has had its one fresh start.
    restarted_slowly: bool,
    wait: u64,
}

impl Schedule {
    /// Takes the floor at the start of a step.
    pub fn step(&mut self, floor: i64) {
        self.step += 1;
        if self.step == WARM_UP {
            self.first_floor = floor;
        }
        if self.step >= WARM_UP {
            self.latest[0] = floor;
            self.floor.update(self.step, floor, LEAST_GROWTH, LEAST_PER_STEP);
        }
    }

    /// If this step is one at which to read the meters, calls `read` with the steps since the last investigation.
    pub fn read_if_due(&mut self, read: impl FnOnce(u64) -> Climbing) {
        let since = self.step - self.last_investigated;
        if self.step >= self.next_reading.max(WARM_UP) {
            self.next_reading = self.step + 1 + since / READINGS;
            self.climbing = read(since);
        }
    }

    pub fn is_due(&self) -> bool {
        self.has_news() && (self.step >= self.last_investigated + self.wait || self.has_new_growth())
    }

    /// How many investigations the present growth has had.
    pub fn in_a_row(&self) -> u32 {
        if self.has_new_growth() { 0 } else { self.in_a_row }
    }

    /// Early on, the next investigation is near anyway.
    fn has_new_growth(&self) -> bool {
        self.wait > 6 && (self.climbing == Climbing::Newcomer || self.has_surged())
    }

    /// Whether the floor now rises much faster than it did until the last investigation, as when a second leak starts.
    fn has_surged(&self) -> bool {
        let (since, marked) = (self.step - self.last_investigated, self.floor.mark.map_or(0, |mark| mark.0));
        let (earlier, lately) = (marked - self.first_floor, self.latest[0] - marked);
        let faster = lately as f64 * self.last_investigated as f64 > 2.0 * earlier as f64 * since as f64;
        self.wait > 16 && since >= 4 && lately >= FAST.max(earlier / 2) && faster
    }

    /// Whether anything has grown enough since the last investigation to be worth another.
    pub fn has_news(&self) -> bool {
        self.floor.rose || self.climbing != Climbing::None || self.resident.rose || self.resources.rose
    }

    /// Takes the slower readings: private resident bytes, and the count of threads and descriptors.
    pub fn gauge(&mut self, resident: i64, resources: i64) {
        if self.step > WARM_UP {
            self.latest[1..].copy_from_slice(&[resident, resources]);
            self.resident.update(self.step, resident, LEAST_RESIDENT_GROWTH, LEAST_RESIDENT_PER_STEP);
            self.resources.update(self.step, resources, LEAST_RESOURCES, 0);
        }
    }

    pub fn hurry(&mut self) {
        self.wait = self.wait.min(1);
    }

    /// Notes an investigation. The next one waits longer, unless this one ended a long calm.
    pub fn investigated(&mut self) {
        let since = self.step - self.last_investigated;
        let fast = self.floor.mark.is_some_and(|(marked, _)| self.latest[0] - marked >= FAST);
        let slow = |(marked, at): (i64, u64)| self.latest[0] - marked < SLOW_PER_STEP * (self.step - at) as i64;
        let is_slow = self.floor.rose && self.floor.mark.is_some_and(slow);
        let ended_calm = self.wait > 0
            && since > (16 * self.wait).max(4 * self.last_gap)
            && !(is_slow && std::mem::replace(&mut self.restarted_slowly, true));
        self.in_a_row = 1 + if ended_calm { 0 } else { self.in_a_row() };
        self.wait = match self.wait {
            0 if fast => 1,
            0 => 2,
            _ if ended_calm || self.has_surged() => 2,
            _ if self.has_new_growth() => 4,
            wait @ ..50 => (3 * wait).max(4),
            wait => 8 * wait,
        };
        (self.last_investigated, self.last_gap) = (self.step, since);
        (self.climbing, self.next_reading) = (Climbing::None, 0);
        for (level, value) in [&mut self.floor, &mut self.resident, &mut self.resources].into_iter().zip(self.latest) {
            // The mark only rises, so that each tooth of a saw-tooth is not news again.
            *level = Level { mark: level.mark.map(|(marked, _)| (marked.max(value), self.step)), rose: false };
        }
    }
}

/// Lets work take a first allowance, and then a share of the time that passes. All in microseconds.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    pub start: u64,
    pub allowance: u64,
    /// One part in this many.
    pub share: u64,
    pub spent: u64,
}

impl Budget {
    pub fn allows(&self, now: u64) -> bool {
        self.spent < self.allowance + now.saturating_sub(self.start) / self.share
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn investigations(steps: i64, floor: impl Fn(i64) -> i64) -> Vec<i64> {
        let mut schedule = Schedule::default();
        let due = |&step: &i64| {
            schedule.step(floor(step));
            schedule.is_due().then(|| schedule.investigated()).is_some()
        };
        (1..=steps).filter(due).collect()
    }

    #[test]
    fn a_leak_is_investigated_early_and_then_seldom() {
        assert_eq!(investigations(200, |step| step * 100_000), [3, 5, 11, 29, 83]);
    }

    #[test]
    fn a_slow_leak_is_investigated_seldom_too() {
        let investigations = investigations(100_000, |step| step * 600);
        assert!(
            (4..12).contains(&investigations.len()) && investigations[investigations.len() - 1] > 10_000,
            "{investigations:?}"
        );
    }

    #[test]
    fn slow_growth_that_stops_and_starts_is_not_new_each_time() {
        let floor = |step: i64| step / 5000 * 500_000 + (step % 5000).min(1000) * 500;
        let investigations = investigations(100_000, floor);
        assert!(investigations.len() < 20, "{investigations:?}");
    }

    #[test]
    fn warm_up_and_a_list_of_floats_are_never_investigated() {
        assert!(investigations(100_000, |step| step.min(2) * 50_000_000 + step * 64).is_empty());
    }

    #[test]
    fn a_late_leak_is_investigated_as_it_starts() {
        let floor = |step: i64| step * 64 + (step - 5000).max(0) * 100_000;
        assert_eq!(investigations(5020, floor), [5002, 5004, 5010]);
    }

    #[test]
    fn a_second_leak_does_not_wait_for_the_first_ones_next_investigation() {
        let floor = |step: i64| step * 100_000 + (step - 100).max(0) * 1_000_000;
        assert_eq!(investigations(112, floor), [3, 5, 11, 29, 83, 103, 105, 111]);
    }

    #[test]
    fn a_site_that_begins_to_climb_is_investigated_though_the_floor_has_fallen() {
        let mut schedule = Schedule::default();
        let due = |&step: &i64| {
            schedule.step(step.min(90) * 100_000 - i64::from(step >= 90) * 50_000_000);
            schedule.read_if_due(|_| if step == 100 { Climbing::Newcomer } else { Climbing::None });
            schedule.is_due().then(|| schedule.investigated()).is_some()
        };
        assert_eq!((1..=200).filter(due).collect::<Vec<_>>(), [3, 5, 11, 29, 83, 100]);
    }

    #[test]
    fn only_the_first_teeth_of_a_saw_are_news() {
        let investigations = investigations(3000, |step| step % 30 * 100_000);
        assert!(investigations.len() <= 8 && investigations[investigations.len() - 1] < 200, "{investigations:?}");
    }
}
