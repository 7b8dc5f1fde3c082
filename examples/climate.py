"""An xarray analysis of daily temperatures, from a NetCDF file that may be larger than any rank's memory.

python examples/climate.py climate.nc 3650    # makes up ten years of them: 950 MB
mpirun -n 2 distexec run examples/climate.py --inputs climate.nc --memory-limit 200MB
"""

import sys

import numpy as np
import xarray as xr

xr.set_options(use_flox=False)  # if it is installed, it needs each array whole


def model(temperature, time, lat, lon):
    dates = xr.date_range("2000-01-01", periods=len(time))
    kelvin = xr.DataArray(temperature, coords={"time": dates, "lat": lat, "lon": lon})
    celsius = kelvin - 273.15
    area = np.cos(np.deg2rad(celsius.lat))
    anomaly = celsius - celsius.mean("time")
    tropics = celsius.where(anomaly > 2).sel(lat=slice(-23.5, 23.5))
    return {
        "global_mean": celsius.weighted(area).mean(("lat", "lon")).to_numpy(),
        "variability": anomaly.std("time").to_numpy(),
        "seasons": celsius.groupby("time.season").mean().to_numpy(),
        "hot_tropical_days": tropics.mean(("time", "lon")).to_numpy(),
    }


def write(path, days, rows=180, seed=0):
    """A day at a time. Seasons are opposite in the two hemispheres, and one reading in a hundred is missing."""
    import netCDF4

    rng, lat = np.random.default_rng(seed), np.linspace(-90, 90, 2 * rows + 1)[1::2]
    with netCDF4.Dataset(path, "w") as file:
        for name, values in {"time": np.arange(days), "lat": lat, "lon": np.arange(2 * rows) * 180 / rows}.items():
            file.createDimension(name, len(values))
            file.createVariable(name, values.dtype, name)[:] = values
        file["time"].units = "days since 2000-01-01"
        temperature = file.createVariable("temperature", "f4", ("time", "lat", "lon"), fill_value=-999)
        for day in range(days):
            usual = 255 + 45 * np.cos(np.deg2rad(lat)) - lat / 6 * np.cos(2 * np.pi * day / 365.25)
            readings = rng.normal(usual[:, None], 3, (rows, 2 * rows))
            temperature[day] = np.where(rng.random(readings.shape) < 0.01, -999, readings)


if __name__ == "__main__":
    write(sys.argv[1], int(sys.argv[2]))
