# Every built-in dataset. docs/recipes.md explains the keys, and docs/physics.md the choices.

# Future detectors that PyCBC lacks, at commonly assumed sites. No site or orientation has been decided: in each pair
# the arms are rotated by 45 degrees relative to local north. Azimuths run from north through east.
interferometers:
  C2: {latitude_deg: 43.827, longitude_deg: -112.825, x_arm_azimuth_deg: 45, y_arm_azimuth_deg: 315}   # Cosmic Explorer, Idaho
  C3: {latitude_deg: 33.160, longitude_deg: -106.480, x_arm_azimuth_deg: 90, y_arm_azimuth_deg: 0}   # Cosmic Explorer, New Mexico
  E4: {latitude_deg: 40.5167, longitude_deg: 9.4167, x_arm_azimuth_deg: 90, y_arm_azimuth_deg: 0}   # ET, Sardinia
  E5: {latitude_deg: 50.7231, longitude_deg: 5.9206, x_arm_azimuth_deg: 45, y_arm_azimuth_deg: 315}   # ET, Meuse-Rhine

# The base of every recipe: the Einstein Telescope (ET) configuration of the CS-CAE paper (arXiv:2605.21310).
defaults:
  description: ""
  rows: 20000
  seed: 0
  detectors: [E1, E2, E3]
  noise_curves: EinsteinTelescopeP1600143   # ET-D
  own_delays: false
  sample_rate_hz: 4096
  duration_s: 1.5
  band_hz: [10, 2048]
  classes: [noise, signal, glitch]
  parts: {signal: 1, noise: 1}
  arrays: [strain, signal]
  families: [phenomenological]
  split: all
  test_share: 0.25
  distance_kpc: {log_uniform: [1, 200]}
  snr: null
  min_snr: 5
  amplitude_scale: 1
  start_s: {uniform: [0.2, 0.3]}
  keep_s: 1
  gps_time: {uniform: [1400000000, 1431557600]}   # one year
  spectrogram: null
  shard_rows: null
  glitch:
    snr: {uniform: [8, 30]}
    model: L1
    alpha: 0.2
    f_high_hz: 250
  phenomenological:   # amplitudes are at 10 kpc
    mix: {no_bounce: 0.8, with_bounce: 0.1, bounce_only: 0.1}
    h_rss: {log_uniform: [4.0e-24, 1.2e-22]}
    polarised_fraction: {uniform: [0, 1]}
    ellipticity_deg: {uniform: [-45, 45]}
    pns:
      start_hz: {uniform: [20, 200]}
      end_hz: {uniform: [900, 1700]}
      bend: {uniform: [0.5, 1.8]}
      fwhm_hz: {log_uniform: [20, 200]}
      onset_s: {uniform: [0.02, 0.2]}
      duration_s: {log_uniform: [0.2, 1]}
    sasi:
      probability: 0.6
      energy_share: {uniform: [0.05, 0.8]}
      frequency_hz: {uniform: [60, 200]}
      fwhm_hz: {log_uniform: [10, 60]}
      onset_s: {uniform: [0.02, 0.25]}
      duration_s: {log_uniform: [0.05, 0.4]}
    broadband:
      energy_share: {uniform: [0.1, 0.7]}   # of the energy that is not in SASI
      top_hz: {uniform: [1000, 1900]}
      slope: {uniform: [0, 1]}
    bounce:
      h_rss: {log_uniform: [3.0e-23, 6.0e-22]}   # for an equatorial observer
      frequency_hz: {either: [{uniform: [600, 1000]}, {log_uniform: [40, 600]}]}
      decay_s: {log_uniform: [0.0007, 0.012]}
      rise_s: 0.0005
      time_s: 0.02

datasets:
  train:
    description: Pools of clean phenomenological signals and of noise, which the trainer adds in new combinations.
    rows: 60000
    min_snr: 8
    parts:
      signal: {share: 1, arrays: [signal]}
      noise: 2

  test1:
    description: Test I of the CS-CAE paper. Phenomenological injections, and noise.

  test2:
    description: Test II of the CS-CAE paper. Injections from numerical simulations, and noise.
    families: [dimmelmeier2008, andresen2019, kuroda2016, mueller2012, ott2013, vartanyan2023]

  test3:
    description: Test III of the CS-CAE paper. Noise with a blip glitch in one channel, and noise.
    parts: {glitch: 1, noise: 1}

  range:
    description: Both kinds of source with no SNR cut, over 1-1000 kpc and at three distances, and noise.
    rows: 40000
    families: [phenomenological, dimmelmeier2008, andresen2019, kuroda2016, mueller2012, ott2013, vartanyan2023]
    distance_kpc: {log_uniform: [1, 1000]}
    min_snr: 0
    parts:
      signal: 7
      signal-10kpc: {share: 1, label: signal, distance_kpc: 10}
      signal-100kpc: {share: 1, label: signal, distance_kpc: 100}
      signal-500kpc: {share: 1, label: signal, distance_kpc: 500}
      noise: 10

  coherent:
    description: Pools for the coherent model. Low-SNR signals from three priors, a few high-SNR ones, glitches and noise.
    rows: 100000
    arrays: [strain]
    snr: {log_uniform: [5, 17]}
    min_snr: 0
    phenomenological:
      mix: {no_bounce: 0.86, with_bounce: 0.02, bounce_only: 0.12}
    glitch:
      snr: {either: [{uniform: [6, 12]}, {uniform: [6, 12]}, {uniform: [8, 30]}, {log_uniform: [10, 1000]}]}
    parts:
      signal: {share: 22, arrays: [signal]}
      signal-delayed:   # also a much broader prior, for signals outside the default one
        share: 26
        label: signal
        arrays: [signal]
        own_delays: true
        phenomenological: &broad-prior
          polarised_fraction: {either: [{uniform: [0, 1]}, 1]}   # 2D models have h+ alone
          ellipticity_deg: {either: [{uniform: [-45, 45]}, 0]}
          pns:
            start_hz: {either: [{uniform: [20, 200]}, {uniform: [20, 200]}, {uniform: [20, 600]}]}
            end_hz: {either: [{uniform: [900, 1700]}, {uniform: [300, 1790]}]}
            bend: {either: [{uniform: [0.5, 1.8]}, {uniform: [0, 2]}]}
            fwhm_hz: {log_uniform: [20, 250]}
            onset_s: {either: [{uniform: [0.02, 0.2]}, {uniform: [0, 0.3]}]}
            duration_s: {either: [{log_uniform: [0.2, 1]}, {log_uniform: [0.08, 1]}]}
          sasi:
            energy_share: {uniform: [0.02, 0.8]}
            frequency_hz: {either: [{uniform: [60, 200]}, {uniform: [30, 250]}]}
            fwhm_hz: {log_uniform: [10, 150]}
            duration_s: {either: [{log_uniform: [0.05, 0.4]}, {log_uniform: [0.02, 0.8]}]}
          broadband:
            energy_share: {uniform: [0.05, 0.7]}
            top_hz: {either: [{uniform: [1000, 1900]}, {uniform: [400, 2000]}]}
            slope: {either: [{uniform: [0, 1]}, {uniform: [-1, 2]}]}
      burst:   # prompt convection, and bounce signals that are not damped sinusoids
        share: 4
        label: signal
        arrays: [signal]
        phenomenological: &burst-prior
          mix: {no_bounce: 1, with_bounce: 0, bounce_only: 0}
          polarised_fraction: 1
          ellipticity_deg: 0
          pns: {start_hz: {uniform: [50, 900]}, fwhm_hz: 250, onset_s: 0.02, duration_s: {log_uniform: [0.01, 0.05]}}
          sasi: {fwhm_hz: 150, onset_s: 0.02, duration_s: {log_uniform: [0.01, 0.05]}}
      loud: {share: 1, label: signal, arrays: [signal], snr: {log_uniform: [16, 10000]}}
      loud-delayed: {share: 1, label: signal, arrays: [signal], snr: {log_uniform: [16, 10000]}, own_delays: true}
      glitch: {share: 3, arrays: [signal]}
      noise: 43

  lvk-coherent:
    description: Pools for the coherent model of separated detectors. Signals and six kinds of glitch; the trainer adds noise.
    rows: 42600
    detectors: [H1, L1, V1]
    noise_curves: aLIGO_O4_high_asd.txt   # training varies each detector's spectrum and sensitivity
    band_hz: [16, 2048]
    arrays: [signal]
    snr: {log_uniform: [7, 22]}
    min_snr: 0
    phenomenological:
      mix: {no_bounce: 0.78, with_bounce: 0.02, bounce_only: 0.2}
    glitch:
      snr: {either: [{log_uniform: [4, 8]}, {log_uniform: [6, 12]}, {log_uniform: [6, 30]}, {log_uniform: [8, 300]}]}
    parts:
      signal: 20
      signal-broad: {share: 23, label: signal, phenomenological: *broad-prior}
      burst: {share: 4, label: signal, phenomenological: *burst-prior}
      loud: {share: 5, label: signal, snr: {log_uniform: [20, 300]}, phenomenological: *broad-prior}
      loud-bounce:   # linearly polarised, so often faint in one detector
        share: 5
        label: signal
        snr: {log_uniform: [20, 1000]}
        phenomenological: {mix: {no_bounce: 0, with_bounce: 0, bounce_only: 1}}
      very-loud: {share: 2, label: signal, snr: {log_uniform: [100, 30000]}, phenomenological: *broad-prior}
      blip: {share: 4, label: glitch}
      sine-gaussian: {share: 1.5, label: glitch, glitch: {kind: sine_gaussian}}
      scattered-light: {share: 1.5, label: glitch, glitch: {kind: scattered_light}}
      noise-burst: {share: 2, label: glitch, glitch: {kind: noise_burst}}
      drifting-line: {share: 0.7, label: glitch, glitch: {kind: drifting_line}}
      impulse: {share: 1.5, label: glitch, glitch: {kind: impulse}}
      loud-impulse: {share: 0.8, label: glitch, glitch: {kind: impulse, snr: {log_uniform: [30, 30000]}}}

  sensitivity:
    description: Every family near the detection threshold, high-SNR signals, blips, and noise for false-positive rates of 1e-4.
    rows: 128000
    arrays: [strain]
    families: [phenomenological, dimmelmeier2008, andresen2019, kuroda2016, mueller2012, ott2013, vartanyan2023]
    snr: {either: [{log_uniform: [5, 16]}, {log_uniform: [8, 150]}]}
    min_snr: 0
    parts:
      signal: 18
      loud: {share: 1, label: signal, snr: {log_uniform: [50, 10000]}}
      loud-delayed: {share: 1, label: signal, snr: {log_uniform: [50, 10000]}, own_delays: true}
      glitch: 8
      noise: 100

  # Test sets for other networks: the injections of test2, at distances that suit each network.
  ligo-o4:
    extends: test2
    description: As test2, for LIGO Hanford and Livingston at the high projected O4 sensitivity.
    detectors: [H1, L1]
    noise_curves: aLIGO_O4_high_asd.txt
    band_hz: [20, 2048]
    distance_kpc: {log_uniform: [0.1, 50]}

  ligo-o5:
    extends: ligo-o4
    description: As test2, for LIGO Hanford and Livingston at the A+ design sensitivity (O5).
    noise_curves: Aplus_asd.txt

  ce-et:
    extends: test2
    description: As test2, for two 40 km Cosmic Explorer detectors and the ET triangle.
    detectors: [C2, C3, E1, E2, E3]
    noise_curves:
      C2: CosmicExplorerP1600143
      C3: CosmicExplorerP1600143
      E1: EinsteinTelescopeP1600143
      E2: EinsteinTelescopeP1600143
      E3: EinsteinTelescopeP1600143
    distance_kpc: {log_uniform: [1, 500]}

  et-2l:
    extends: test2
    description: As test2, for ET as two L-shaped detectors with the 10 km ET-D curve, in Sardinia and at Meuse-Rhine.
    detectors: [E4, E5]

  # The SupCon paper (arXiv:2601.01376).
  hlvk-train:
    description: Four-detector series of noise, rotational and neutrino-driven signals, for training.
    rows: 6000
    detectors: [H1, L1, V1, K1]
    noise_curves:
      H1: aLIGO_ZERO_DET_high_P_psd.txt
      L1: aLIGO_ZERO_DET_high_P_psd.txt
      V1: AdVDesignSensitivityP1200087
      K1: KAGRA_design_psd.txt
    duration_s: 5.11962890625   # 20,970 samples, which make 1024 frames
    band_hz: [20, 2048]
    classes: [noise, rotational, neutrino]
    parts: {rotational: 1, neutrino: 1, noise: 1}
    families: [dimmelmeier2008, andresen2019, mueller2012, ott2013, vartanyan2023]
    split: train
    distance_kpc: {uniform: [10, 200]}
    min_snr: 0
    start_s: null
    keep_s: null
    spectrogram: {window_samples: 510, hop_samples: 20, power_floor: 0.01}

  hlvk-balanced:
    extends: hlvk-train
    description: As hlvk-train, with one SNR distribution for both classes, so that amplitude cannot separate them.
    snr: {log_uniform: [10, 100]}

  hlvk-templates:
    extends: hlvk-train
    description: Clean signals for the templates model, from simulations and phenomenological priors, mostly near threshold.
    rows: 16000
    arrays: [signal]
    snr: {either: [{log_uniform: [6, 14]}, {log_uniform: [6, 14]}, {log_uniform: [8, 30]}, {log_uniform: [8, 3000]}]}
    parts:
      rotational: 3
      bounce:
        share: 2
        label: rotational
        families: [phenomenological]
        phenomenological: {mix: {no_bounce: 0, with_bounce: 0, bounce_only: 1}}
      neutrino: 2
      accretion:
        share: 3
        label: neutrino
        families: [phenomenological]
        phenomenological:
          <<: *broad-prior
          mix: {no_bounce: 1, with_bounce: 0, bounce_only: 0}

  hlvk-test:
    extends: hlvk-train
    description: Four-detector series from simulations that hlvk-train excludes, at three distances, and noise.
    rows: 7000
    split: test
    arrays: [strain]
    parts:
      rotational-10kpc: {share: 1, label: rotational, distance_kpc: 10}
      rotational-200kpc: {share: 1, label: rotational, distance_kpc: 200}
      rotational-1200kpc: {share: 1, label: rotational, distance_kpc: 1200}
      neutrino-10kpc: {share: 1, label: neutrino, distance_kpc: 10}
      neutrino-200kpc: {share: 1, label: neutrino, distance_kpc: 200}
      neutrino-1200kpc: {share: 1, label: neutrino, distance_kpc: 1200}
      noise: 1

  hlvk-heldout:
    extends: hlvk-test
    description: The two Kuroda waveforms, which no training recipe contains, with rotational and noise negatives.
    rows: 6000
    families: [dimmelmeier2008, kuroda2016]
    parts:
      rotational-10kpc: {share: 1, label: rotational, distance_kpc: 10}
      rotational-200kpc: {share: 1, label: rotational, distance_kpc: 200}
      rotational-1200kpc: {share: 1, label: rotational, distance_kpc: 1200}
      neutrino-10kpc: {share: 2, label: neutrino, distance_kpc: 10, split: all}
      neutrino-200kpc: {share: 2, label: neutrino, distance_kpc: 200, split: all}
      neutrino-1200kpc: {share: 2, label: neutrino, distance_kpc: 1200, split: all}
      noise: 3

  hlvk-unseen:
    extends: hlvk-test
    description: Only simulations that no training recipe contains, all at SNR 30-100, and noise.
    rows: 3000
    families: [dimmelmeier2008, andresen2019, kuroda2016, vartanyan2023]
    snr: {uniform: [30, 100]}
    parts: {rotational: 1, neutrino: 1, noise: 1}

  hlvk-sensitivity:
    extends: hlvk-test
    description: The test simulations near the detection threshold and at high SNR, and noise for false-positive rates of 1e-3.
    rows: 26500
    families: [dimmelmeier2008, andresen2019, kuroda2016, vartanyan2023]
    snr: {either: [{log_uniform: [5, 16]}, {log_uniform: [8, 150]}]}
    parts:
      rotational: 3
      neutrino: 9
      loud-rotational: {share: 0.5, label: rotational, snr: {log_uniform: [50, 10000]}}
      loud-neutrino: {share: 0.5, label: neutrino, snr: {log_uniform: [50, 10000]}}
      noise: 40

  spectrograms:
    extends: hlvk-train
    description: As hlvk-train, with the 4 x 256 x 1024 images stored beside the series.
    rows: 600
    arrays: [strain, spectrogram]
