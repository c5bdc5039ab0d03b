package padtf.sample

import android.graphics.BitmapFactory
import androidx.test.ext.junit.runners.AndroidJUnit4
import androidx.test.platform.app.InstrumentationRegistry
import java.nio.ByteBuffer
import org.json.JSONObject
import org.junit.Assert.assertEquals
import org.junit.Assert.assertTrue
import org.junit.Test
import org.junit.runner.RunWith
import padtf.Padtf

/** The device's results for the export's golden frames must match the desktop's. */
@RunWith(AndroidJUnit4::class)
class GoldenTest {
    @Test
    fun predictMatchesGoldenResults() {
        val instrumentation = InstrumentationRegistry.getInstrumentation()
        val golden = instrumentation.context.assets
        val cases = JSONObject(golden.open("golden/expected.json").reader().use { it.readText() }).getJSONArray("cases")
        assertTrue(cases.length() > 0)
        Padtf(instrumentation.targetContext.assets, "model.tflite").use { model ->
            for (case in (0 until cases.length()).map { cases.getJSONObject(it) }) {
                val name = case.getString("file")
                val bitmap = golden.open("golden/$name").use { BitmapFactory.decodeStream(it) }
                val rgba = ByteBuffer.allocateDirect(bitmap.byteCount).also { bitmap.copyPixelsToBuffer(it) }
                val result = model.predict(rgba, bitmap.width, bitmap.height, bitmap.rowBytes, case.getInt("rotation"))
                assertEquals(name, case.getString("verdict"), result.verdict.name.lowercase())
                // Processors round an int8 model's sums differently.
                assertEquals(name, case.optDouble("score", -1.0), result.score?.toDouble() ?: -1.0, 0.02)
            }
        }
    }
}
