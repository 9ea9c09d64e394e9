//! When a loop's growth is worth an investigation, and whether one can be afforded.

/// Less growth than this between two investigations is left alone.
const LEAST_GROWTH: i64 = 48 << 10;
/// About what the smallest graph that is chained from step to step costs.
const LEAST_PER_STEP: i64 = 400;
/// Resident memory wanders, so it must grow by far more than live bytes to count.
const LEAST_RESIDENT_GROWTH: i64 = 6 << 20;
const LEAST_RESIDENT_PER_STEP: i64 = 128 << 10;
const LEAST_RESOURCES: i64 = 8;
/// The first steps allocate gradients, optimizer state and caches.
const WARM_UP: u64 = 2;
/// Growth this fast is investigated again after a single step, since the run may not last.
const FAST: i64 = 1 << 20;
/// Growth under this rate hovers about the least that counts, and so seems to stop and start again.
const SLOW_PER_STEP: i64 = 4 * LEAST_PER_STEP;
/// After this many large falls of the floor, they are taken for a saw-tooth.
const RECHECKED_FALLS: u8 = 2;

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
    /// The lowest floor of the last whole doubling of the step count, and of the current one. These find a slow
    /// leak under noise or a saw-tooth, which seldom sets a new high.
    lows: (Option<i64>, Option<i64>),
    low_rose: bool,
    first_floor: i64,
    last_investigated: u64,
    /// The steps between the last two investigations.
    last_gap: u64,
    /// Whether slow growth has had its one fresh start.
    restarted_slowly: bool,
    falls: u8,
    /// What the floor has fallen to since the last investigation. If it rises again, one more shows whether a holder was emptied.
    trough: Option<i64>,
    wait: u64,
}

impl Schedule {
    /// Takes the floor at the start of a step, and says whether to investigate now.
    pub fn step(&mut self, floor: i64) -> bool {
        self.step += 1;
        if self.step < WARM_UP {
            return false;
        }
        if self.step == WARM_UP {
            self.first_floor = floor;
        }
        if self.last_investigated > 0 && self.latest[0] - floor >= FAST && self.falls < RECHECKED_FALLS {
            (self.falls, self.trough) = (self.falls + 1, Some(floor));
        }
        self.latest[0] = floor;
        self.floor.update(self.step, floor, LEAST_GROWTH, LEAST_PER_STEP);
        let low = self.lows.1.map_or(floor, |low| low.min(floor));
        self.lows.1 = Some(low);
        if self.step.is_power_of_two() && self.step >= 16 {
            let least = LEAST_GROWTH.max(LEAST_PER_STEP * self.step as i64 / 4);
            self.low_rose = self.lows.0.is_some_and(|before| low - before >= least);
            self.lows = (Some(low), None);
        }
        let rose_again = self.trough.is_some_and(|trough| floor - trough >= LEAST_GROWTH);
        rose_again || (self.has_news() && (self.step >= self.last_investigated + self.wait || self.has_surged()))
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
        self.floor.rose || self.low_rose || self.resident.rose || self.resources.rose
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
        self.wait = match self.wait {
            0 if fast => 1,
            0 => 2,
            _ if ended_calm || self.has_surged() => 2,
            wait @ ..50 => (3 * wait).max(4),
            wait => 8 * wait,
        };
        (self.last_investigated, self.last_gap) = (self.step, since);
        (self.low_rose, self.trough) = (false, None);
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
        let due = |&step: &i64| schedule.step(floor(step)).then(|| schedule.investigated()).is_some();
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
    fn growth_that_goes_on_after_a_fall_is_investigated_again() {
        let floor = |step: i64| step * 100_000 - i64::from(step >= 100) * 50_000_000;
        assert_eq!(investigations(200, floor), [3, 5, 11, 29, 83, 101]);
    }

    #[test]
    fn only_the_first_teeth_of_a_saw_are_news() {
        let investigations = investigations(3000, |step| step % 30 * 100_000);
        assert!(investigations.len() <= 8 && investigations[investigations.len() - 1] < 200, "{investigations:?}");
    }
}
