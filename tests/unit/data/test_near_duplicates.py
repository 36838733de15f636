from gengap.pipeline.data import duplicates
from tests.helpers.factories import (
    load_image_set,
    make_mosaic,
    save_image,
)


def test_only_resaved_and_resized_copies_are_near_duplicates():
    photos = [make_mosaic(4 * i, 2, 2) for i in range(100)]
    files = [save_image(f"{i}.png", photo) for i, photo in enumerate(photos)]
    files += [
        save_image("q.jpg", photos[7], quality=70),
        save_image("s.png", photos[9].repeat(2, 0).repeat(2, 1)),
    ]
    assert sorted(
        map(sorted, duplicates.find_near_duplicate_pairs(load_image_set(files)).tolist())
    ) == [[7, 100], [9, 101]]
