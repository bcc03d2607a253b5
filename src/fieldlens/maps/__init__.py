"""Results on the ground: GeoJSON and rasters. All but `geojson` needs rasterio."""
