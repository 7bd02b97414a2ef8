from pathlib import Path

import cv2
import numpy as np
import rapidocr

image = np.full((120, 640, 3), 255, np.uint8)
cv2.putText(image, "Hello 2027", (20, 80), cv2.FONT_HERSHEY_SIMPLEX, 2, (0, 0, 0), 4)
bundled = Path(rapidocr.__file__).parent / "models"
paths = {
    f"{part}.model_path": str(next(bundled.glob(f"*{part.lower()}*.onnx")))
    for part in ("Det", "Cls", "Rec")
}
result = rapidocr.RapidOCR(params=paths)(image)
print(result.txts, result.scores, result.boxes.tolist())
